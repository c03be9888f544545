package amqp_test

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/errorpolicy"
)

// operator runs the mulligan command on one dead-letter topic.
type operator struct {
	*scene
	binary string
	flags  []string
}

func (o operator) command(args ...string) *exec.Cmd {
	return exec.CommandContext(o.Context(), o.binary, append(args, o.flags...)...)
}

// dlq returns all that the command printed.
func (o operator) dlq(exit int, args ...string) string {
	o.Helper()
	cmd := o.command(append([]string{"dlq"}, args...)...)
	out, _ := cmd.CombinedOutput()
	require.Equal(o, exit, cmd.ProcessState.ExitCode(), "%s", out)
	return string(out)
}

func TestCommands(t *testing.T) {
	t.Parallel()
	need(t, "URL")
	binary := filepath.Join(t.TempDir(), "mulligan")
	out, err := exec.Command("go", "build", "-o", binary, "../../cmd/mulligan").CombinedOutput()
	require.NoError(t, err, "%s", out)
	for name, test := range map[string]func(operator){
		"a queue is collected, and its letters dismissed and redriven": collectedQueue,
		"a stream is read as it is, in the console too":                plainStream,
		"the broker's own dead letters go back":                        brokersOwn,
		"letters on Kafka go back via RabbitMQ":                        viaRabbitMQ,
		"the password comes from a file, over TLS":                     loggedIn,
	} {
		t.Run(name, func(t *testing.T) { test(operator{scene: parallel(t), binary: binary}) })
	}
}

func (o *operator) at(topic string) { o.flags = []string{"--brokers", o.url, "--topic", topic} }

func collectedQueue(o operator) {
	source, dead := o.queue("quorum"), o.declare(o.name(".stream", ".stream.journal"), "quorum")
	o.at(dead)
	o.publish(source, append(numbered(1), typed())...)
	m := o.run(o.broker(amqp.Config{}), source, failing, errorpolicy.MoveMessage(dead))
	o.holds(dead, 2)
	m.stop()

	assert.Contains(o, o.dlq(1, "summary"), "run 'mulligan dlq collect' to move its 2 letters")
	assert.Contains(o, o.dlq(2, "collect"), "add --yes")
	assert.Contains(o, o.dlq(0, "collect", "--yes"), "Collected 2 letters")
	o.emptied(dead)
	o.publish(dead, numbered(1)...)
	summary := o.dlq(0, "summary")
	assert.Contains(o, summary, errBad.Error())
	assert.Contains(o, summary, "Left out: 1 letter still in queue")
	assert.Contains(o, o.dlq(0, "show", "0/1"), "19.99")

	o.dlq(0, "dismiss", "--at", "0/0", "--yes")
	o.dlq(0, "redrive", "--yes")
	o.dlq(0, "redrive", "--yes")
	back := o.take(source)
	require.Len(o, back, 1)
	assertTyped(o.T, back[0])
	assert.NotContains(o, o.dlq(0, "list", "--json"), errBad.Error())
	assert.False(o, o.take(dead)[0].Redelivered)
}

func plainStream(o operator) {
	source, dead := o.queue("classic"), o.declare(o.name(".journal"), "stream")
	o.at(dead)
	o.publish(source, typed())
	m := o.run(o.broker(amqp.Config{}), source, failing, errorpolicy.MoveMessage(dead))
	m.called(1)
	m.stop()
	assert.Contains(o, o.dlq(0, "list", "--json"), `"format":"mulligan"`)
	assert.Contains(o, o.dlq(2, "collect", "--yes"), "is a stream already")

	console := o.command("console", "--listen", "127.0.0.1:0")
	out, err := console.StdoutPipe()
	require.NoError(o, err)
	require.NoError(o, console.Start())
	o.Cleanup(func() { _ = console.Wait() }) // it is killed with the test's context
	greeting, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(o, err)
	o.await("the cause on the page", func() bool {
		answer, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(greeting))
		require.NoError(o, err)
		defer answer.Body.Close()
		page, _ := io.ReadAll(answer.Body)
		return strings.Contains(string(page), errBad.Error())
	})

	o.dlq(0, "redrive", "--yes")
	assertTyped(o.T, o.take(source)[0])
}

func brokersOwn(o operator) {
	for _, kind := range []string{"classic", "stream"} {
		dead := o.declare(o.name(".journal", ".stream", ".stream.journal"), kind)
		source := o.queue("quorum", "x-dead-letter-exchange", "", "x-dead-letter-routing-key", dead)
		o.at(dead)
		o.publish(source, amqp091.Publishing{Body: []byte("rejected")})
		d, _, err := o.channel().Get(source, false)
		require.NoError(o, err)
		require.NoError(o, d.Reject(false))
		if kind == "classic" {
			o.holds(dead, 1)
			o.dlq(0, "collect", "--yes")
		}
		o.await("the letter", func() bool { return strings.Contains(o.dlq(0, "list", "--json"), `"format":"rabbitmq"`) })
		o.dlq(0, "redrive", "--yes")
		o.dlq(0, "redrive", "--yes")
		back := o.take(source)
		require.Len(o, back, 1)
		assert.Equal(o, "rejected", string(back[0].Body))
	}
}

func viaRabbitMQ(o operator) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "dead"))
	require.NoError(o, err)
	o.Cleanup(cluster.Close)
	log, err := kafka.New(kafka.Config{Brokers: cluster.ListenAddrs()})
	require.NoError(o, err)
	defer log.Close()
	source := o.queue("quorum")
	o.publish(source, typed())
	m := o.run(o.broker(amqp.Config{}), source, failing, errorpolicy.MoveMessage("dead").Via(log))
	m.called(1)
	m.stop()

	o.flags = []string{"--brokers", cluster.ListenAddrs()[0], "--topic", "dead"}
	o.dlq(0, "redrive", "--yes", "--via", o.url)
	d := o.take(source)[0]
	assert.Equal(o, []any{"id-1", "application/json", "order", "7"}, []any{d.MessageId, d.ContentType, d.Type, d.Headers["int"]})
	assert.Equal(o, "1", d.Headers[broker.HeaderRedriveCount])
}

func loggedIn(o operator) {
	certs, file := need(o.T, "CERTS"), filepath.Join(o.TempDir(), "password")
	o.flags = []string{
		"--brokers", strings.Replace(need(o.T, "TLS_URL"), "://", "://guest@", 1), "--topic", o.queue("stream"), "--password-file", file,
		"--tls-ca", certs + "/ca.pem", "--tls-cert", certs + "/client.pem", "--tls-key", certs + "/client.key",
	}
	require.NoError(o, os.WriteFile(file, []byte("guest\r\n"), 0o600))
	o.dlq(0, "summary")
	require.NoError(o, os.WriteFile(file, []byte("hunter2\n"), 0o600))
	out := o.dlq(1, "summary")
	assert.Contains(o, out, "refused the user name or the password")
	assert.NotContains(o, out, "hunter2")
}
