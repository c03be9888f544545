package integration_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker/kafka"
)

// link is the state of the network between a proxy's members and the cluster.
type link int

const (
	linkUp       link = iota
	linkSilent        // nothing gets through, and no connection closes
	linkDown          // every connection closes, and new ones at once
	linkNoWrites      // Produce is refused, as with too few replicas
)

// proxy stands between members and every broker. It rewrites the addresses that
// brokers advertise, so that no connection goes around it.
type proxy struct {
	s *scene

	dials, refusedWrites atomic.Int64

	// delays holds back requests by kind.
	delays atomic.Pointer[map[kmsg.Key]time.Duration]

	// hidden is a topic on which DescribeConfigs is denied.
	hidden atomic.Pointer[string]

	mu      sync.Mutex
	link    link
	fronts  map[string]net.Listener // by broker address
	conns   map[net.Conn]bool
	closed  bool
	running sync.WaitGroup
}

// proxied returns the same scene with its members behind a new proxy.
func (s *scene) proxied() (*scene, *proxy) {
	p := &proxy{s: s, fronts: map[string]net.Listener{}, conns: map[net.Conn]bool{}}
	s.t.Cleanup(p.close)
	seeds := each(cluster.brokers, func(address string) string { return p.front(address).String() })
	return s.with(func(c *kafka.Config) { c.Brokers = seeds }), p
}

func (p *proxy) set(l link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Connections that lost bytes in the silence are of no more use.
	if l == linkDown || p.link == linkSilent {
		for conn := range p.conns {
			conn.Close()
		}
	}
	p.link = l
}

func (p *proxy) state() link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.link
}

func (p *proxy) close() {
	p.set(linkDown)
	p.mu.Lock()
	p.closed = true
	for _, front := range p.fronts {
		front.Close()
	}
	p.mu.Unlock()
	p.running.Wait()
}

// front returns the proxy's address for a broker.
func (p *proxy) front(address string) *net.TCPAddr {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fronts[address] == nil {
		if p.closed {
			return &net.TCPAddr{}
		}
		front, err := net.Listen("tcp", "127.0.0.1:0")
		if !assert.NoError(p.s.t, err) {
			return &net.TCPAddr{}
		}
		p.fronts[address] = front
		p.running.Go(func() {
			for {
				conn, err := front.Accept()
				if err != nil {
					return
				}
				p.dials.Add(1)
				p.running.Go(func() { p.serve(conn, address) })
			}
		})
	}
	return p.fronts[address].Addr().(*net.TCPAddr)
}

// track lets set close conn, and reports whether the link allows it at all.
func (p *proxy) track(conn net.Conn) (release func(), ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = true
	return func() {
		conn.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, conn)
	}, p.link != linkDown
}

// serve relays one request at a time, which is how a broker answers them.
func (p *proxy) serve(client net.Conn, address string) {
	release, ok := p.track(client)
	defer release()
	if !ok {
		return
	}
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", address)
	if err != nil {
		return
	}
	release, ok = p.track(server)
	defer release()
	for ok {
		request, err := readFrame(client)
		if err != nil {
			return
		}
		response, err := p.exchange(server, request)
		if p.state() == linkSilent {
			_, _ = io.Copy(io.Discard, client)
			return
		}
		ok = err == nil && writeFrame(client, response) == nil
	}
}

func (p *proxy) exchange(server net.Conn, request []byte) ([]byte, error) {
	key, version := kmsg.Key(binary.BigEndian.Uint16(request)), int16(binary.BigEndian.Uint16(request[2:]))
	if delays := p.delays.Load(); delays != nil {
		time.Sleep((*delays)[key])
	}
	switch state := p.state(); {
	case state == linkSilent:
		return nil, io.ErrNoProgress
	case state == linkNoWrites && key == kmsg.Produce:
		p.refusedWrites.Add(1)
		return refuseWrite(request, version)
	}
	if err := writeFrame(server, request); err != nil {
		return nil, err
	}
	response, err := readFrame(server)
	if topic := p.hidden.Load(); err == nil && key == kmsg.DescribeConfigs && topic != nil {
		return denySettings(*topic, version, response)
	}
	if err != nil || (key != kmsg.Metadata && key != kmsg.FindCoordinator) {
		return response, err
	}
	return p.readdress(key.Response(), version, response)
}

func (p *proxy) readdress(resp kmsg.Response, version int16, frame []byte) ([]byte, error) {
	resp.SetVersion(version)
	header := responseHeader(resp, frame[:4])
	if err := resp.ReadFrom(frame[len(header):]); err != nil {
		return nil, err
	}
	replace := func(host *string, port *int32) {
		if *port > 0 {
			front := p.front(net.JoinHostPort(*host, strconv.Itoa(int(*port))))
			*host, *port = front.IP.String(), int32(front.Port)
		}
	}
	switch resp := resp.(type) {
	case *kmsg.MetadataResponse:
		for i := range resp.Brokers {
			replace(&resp.Brokers[i].Host, &resp.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		replace(&resp.Host, &resp.Port)
		for i := range resp.Coordinators {
			replace(&resp.Coordinators[i].Host, &resp.Coordinators[i].Port)
		}
	}
	return resp.AppendTo(header), nil
}

func refuseWrite(frame []byte, version int16) ([]byte, error) {
	req := kmsg.ProduceRequest{Version: version}
	clientID := max(0, int(int16(binary.BigEndian.Uint16(frame[8:]))))
	body := frame[10+clientID:]
	if req.IsFlexible() {
		body = body[1:] // no tagged fields
	}
	if err := req.ReadFrom(body); err != nil {
		return nil, err
	}
	resp := &kmsg.ProduceResponse{Version: version}
	for _, topic := range req.Topics {
		refused := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, partition := range topic.Partitions {
			answer := kmsg.NewProduceResponseTopicPartition()
			answer.Partition, answer.ErrorCode = partition.Partition, kerr.NotEnoughReplicas.Code
			refused.Partitions = append(refused.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, refused)
	}
	return resp.AppendTo(responseHeader(resp, frame[4:8])), nil
}

func responseHeader(resp kmsg.Response, correlationID []byte) []byte {
	header := append([]byte(nil), correlationID...)
	if resp.IsFlexible() {
		header = append(header, 0) // no tagged fields
	}
	return header
}

func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(r, frame)
	return frame, err
}

func writeFrame(w io.Writer, frame []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
	return err
}
