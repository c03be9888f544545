package mqtt

import (
	"bytes"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/shortheader"
)

func TestURLsAsPeopleTypeThem(t *testing.T) {
	for url, want := range map[string]string{
		"host": "host:1883", "host:1": "host:1", "mqtt://host/": "host:1883", "TCP://host:2": "host:2", "::1": "[::1]:1883", "[::1]:3": "[::1]:3",
		"mqtts://host": "host:8883 for host", "ssl://host:4": "host:4 for host", "tls://u:p@host": "host:8883 for host",
	} {
		d, err := Config{URL: " " + url + "\r\n"}.dialer()
		require.NoError(t, err, url)
		if d.TLS != nil {
			d.Address += " for " + d.TLS.ServerName
		}
		assert.Equal(t, want, d.Address)
	}

	own := new(tls.Config)
	d, err := Config{URL: "mqtt://app:p%2Fw@d@host", TLS: own}.dialer()
	require.NoError(t, err)
	assert.Equal(t, []string{"host:8883", "app", "p/w@d", ""}, []string{d.Address, d.Username, d.Password, own.ServerName})
}

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"ws://u:secret@host", "mqtt://u:secret%@host", "u:1/secret@host", "u:1#secret@host", "u:1?secret@host", "u:secret", "u:secret@",
		"u:secret@host:0", "u:secret@host:70000", "u:secret@host/topic", "u:secret@a,b", "u%0A:secret@host", "u:secret://x@host",
	} {
		_, err := New(Config{URL: url})
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func FuzzURL(f *testing.F) {
	f.Add("mqtts://", "host:1")
	f.Add("", "[::1]")
	f.Add("", "]")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "Sup3rS3cretPassw0rd"
		d, err := Config{URL: before + "user:" + password + "@" + after}.dialer()
		if err != nil {
			require.NotContains(t, err.Error(), password)
			return
		}
		require.NotContains(t, d.Address, password)
		_, _, err = net.SplitHostPort(d.Address)
		require.NoError(t, err)
	})
}

// matches is the specification's rule, one level at a time.
func matches(filter, topic []string) bool {
	if len(filter) == 0 || len(topic) == 0 {
		return len(filter) == len(topic) || slices.Equal(filter, []string{"#"})
	}
	return filter[0] == "#" || (filter[0] == "+" || filter[0] == topic[0]) && matches(filter[1:], topic[1:])
}

func paths(depth int, levels ...string) (all [][]string) {
	for _, level := range levels {
		all = append(all, []string{level})
		if depth > 1 && level != "#" {
			for _, rest := range paths(depth-1, levels...) {
				all = append(all, append([]string{level}, rest...))
			}
		}
	}
	return all
}

func TestFiltersOverlapExactlyWhenSomeTopicMatchesBoth(t *testing.T) {
	filters, topics := paths(3, "a", "", "$", "+", "#"), paths(3, "a", "", "$")
	sees := func(filter, topic []string) bool {
		return matches(filter, topic) && (topic[0] != "$" || filter[0] == "$")
	}
	for _, a := range filters {
		for _, b := range filters {
			want := slices.ContainsFunc(topics, func(topic []string) bool { return sees(a, topic) && sees(b, topic) })
			require.Equal(t, want, overlap(strings.Join(a, "/"), strings.Join(b, "/")), "%q and %q", a, b)
		}
	}
}

func FuzzFilters(f *testing.F) {
	f.Add("a/+/#", "a/b")
	f.Fuzz(func(t *testing.T, filter, topic string) {
		if checkFilter(filter) == nil && checkTopic(topic) == nil && topic[0] != '$' {
			want := matches(strings.Split(filter, "/"), strings.Split(topic, "/"))
			require.Equal(t, []bool{want, want}, []bool{overlap(filter, topic), overlap(topic, filter)})
		}
	})
}

// overWire returns m's packet as a subscriber reads it.
func overWire(t *testing.T, m broker.Message) *packets.Publish {
	t.Helper()
	p, err := toPacket(m)
	require.NoError(t, err)
	var wire bytes.Buffer
	_, err = p.WriteTo(&wire)
	require.NoError(t, err)
	read, err := packets.ReadPacket(&wire)
	require.NoError(t, err)
	return read.Content.(*packets.Publish)
}

func FuzzAMessageSurvivesTheWire(f *testing.F) {
	f.Add([]byte("t"), "a\nb", []byte{0, 0xff}, []byte(nilText), []byte{0, 1, 2, 3, 4, 5})
	f.Add([]byte{}, `mulligan:"x"`, []byte("text"), []byte("a/#"), []byte{8, 7, 6, 6, 9, 10, 13, 20, 23})
	f.Add([]byte("\uffff"), "", []byte("same"), []byte("same"), []byte{0, 6, 2, 1})
	f.Fuzz(func(t *testing.T, key []byte, name string, a, b, picks []byte) {
		if len(key)+len(name)+len(a)+len(b) > maxText/8 {
			t.Skip()
		}
		names := []string{HeaderContentType, HeaderResponseTopic, HeaderCorrelationData, broker.HeaderKey, nilValue.Key, name}
		values := [][]byte{append([]byte{}, a...), append([]byte{}, b...), {}, nil}
		m := broker.Message{Topic: "t", Key: key, Value: values[len(picks)%4]}
		for _, pick := range picks {
			m.Headers = append(m.Headers, broker.Header{Key: names[pick%6], Value: values[pick/6%4]})
		}
		p := overWire(t, m)
		for _, u := range p.Properties.User {
			require.True(t, carries(u.Key+u.Value+p.Properties.ContentType+p.Properties.ResponseTopic))
		}
		require.Equal(t, m, fromPacket(p))
	})
}

func FuzzAnyTextThatIsReadCanBeWrittenAgain(f *testing.F) {
	for _, s := range []string{`mulligan:"\x"`, `mulligan:"a\n"`, nilText, `C:\100%`} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) { require.Equal(t, unescape(s), unescape(escape(unescape(s)))) })
}

func TestOtherClientsSeeTheirOwnPropertiesAndReadableText(t *testing.T) {
	theirs := &packets.Properties{
		ContentType: "text/csv", ResponseTopic: "replies", CorrelationData: []byte{0},
		User: []packets.User{{Key: "path", Value: `C:\100% "ü"`}},
	}
	m := fromPacket(&packets.Publish{Topic: "t", Retain: true, Properties: theirs})
	assert.Equal(t, "text/csv", m.Headers.Get(HeaderContentType))
	assert.Equal(t, []byte("t"), m.Key)
	assert.Equal(t, []byte{}, m.Value, "an empty payload is no tombstone")
	p := overWire(t, m)
	assert.Equal(t, theirs, p.Properties)
	assert.False(t, p.Retain)
	assert.Equal(t, `mulligan:"main()\n\tmain.go:7"`, escape([]byte("main()\n\tmain.go:7")))
}

func TestAHeaderThatMQTTWouldCutIsTooLarge(t *testing.T) {
	with := func(key string, value []byte) broker.Message {
		return broker.Message{Topic: "t", Headers: broker.Headers{{Key: key, Value: value}}}
	}
	longest := bytes.Repeat([]byte("v"), maxText)
	assert.Equal(t, with("h", longest), fromPacket(overWire(t, with("h", longest))))
	for _, m := range []broker.Message{
		with("h", append(longest, 'v')), with(HeaderCorrelationData, append(longest, 'v')), with(string(longest)+"k", nil),
		with("h", make([]byte, maxText/2)), {Topic: "t", Key: append(longest, 'v')},
	} {
		_, err := toPacket(m)
		assert.ErrorIs(t, err, broker.ErrTooLarge)
	}
}

func TestOnlyAGapInIDsThatCountUpIsALoss(t *testing.T) {
	type ids struct {
		from, to    int
		redelivered bool
	}
	for name, c := range map[string]struct {
		runs []ids
		want []int
	}{
		"gaps are summed up":        {[]ids{{from: 1, to: 1000}, {from: 1501, to: 1501}, {from: 1504, to: 1600}}, []int{502}},
		"a gap of most ids":         {[]ids{{from: 1, to: 1000}, {from: 61_001, to: 61_001}}, []int{60_000}},
		"a gap across the wrap":     {[]ids{{from: 65_000, to: 65_530}, {from: 6, to: 9}}, []int{10}},
		"the wrap":                  {[]ids{{from: 65_000, to: 65_535}, {from: 1, to: 9}}, nil},
		"a gap among redeliveries":  {[]ids{{1, 1000, true}, {1501, 1600, true}, {1601, 1700, false}}, nil},
		"the lowest free id":        {[]ids{{from: 1, to: 3}, {from: 51, to: 60}, {from: 4, to: 50}, {from: 101, to: 102}}, nil},
		"ids that never counted up": {[]ids{{from: 1, to: 3}, {from: 51, to: 60}}, nil},
		"an id that comes late":     {[]ids{{from: 1, to: 1000}, {from: 1002, to: 1002}, {from: 1001, to: 1001}, {from: 1003, to: 1004}}, nil},
		"a count that starts again": {[]ids{{from: 40_000, to: 41_000}, {from: 1, to: 5}, {from: 9, to: 10}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				reports := make(chan int, 10)
				g := newGapWatch(false, func(n int) { reports <- n })
				for _, run := range c.runs {
					for id := run.from; id <= run.to; id++ {
						g.see(uint16(id), run.redelivered)
					}
				}
				time.Sleep(time.Second)
				var got []int
				for len(reports) > 0 {
					got = append(got, <-reports)
				}
				assert.Equal(t, c.want, got)
			})
		})
	}
}

func TestACopyWithTheShortHeaderIsACopyInItsMembersSubtopicToo(t *testing.T) {
	m := broker.Message{Topic: "retry", Key: []byte("k"), Value: []byte("v")}
	fields := shortheader.Fields{Topic: "a", Partition: "-1", Offset: "7", Attempts: "2", RetryGroup: "g"}
	m.Headers = broker.Headers{{Key: broker.HeaderMovedShort, Value: shortheader.Encode(fields, m.Topic, m.Checksum())}}
	topics := &memberTopics{member: "0"}
	remove := topics.add(broker.Request{Group: "g", Destinations: []broker.Destination{{Topic: "retry", Retry: true}}})

	sent := topics.route([]broker.Message{m})[0]
	assert.Equal(t, "retry/g/0", sent.Topic)
	assert.Equal(t, 3, sent.Attempt())
	assert.Equal(t, m, inTopic(sent, "retry"))
	remove()
	assert.Equal(t, []broker.Message{m}, topics.route([]broker.Message{m}))
}
