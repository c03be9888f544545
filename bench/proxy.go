package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// oneWay is the delay that a proxy adds in each direction.
const oneWay = 2 * time.Millisecond

// proxies stand before brokers on loopback. Answers that name a broker's port
// get its proxy's, so that a client never finds a way round.
type proxies struct{ real, proxied [][]byte }

// startProxies returns the addresses of a proxy for each node, open until ctx ends.
func startProxies(ctx context.Context, nodes kadm.BrokerDetails) ([]string, error) {
	var (
		p         proxies
		listeners []net.Listener
		addresses []string
	)
	for _, node := range nodes {
		if ip := net.ParseIP(node.Host); node.Host != "localhost" && !ip.IsLoopback() {
			return nil, skipError("its brokers must be on loopback")
		}
		l, err := net.Listen("tcp", net.JoinHostPort(node.Host, "0"))
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { l.Close() })
		listeners, addresses = append(listeners, l), append(addresses, l.Addr().String())
		p.real = append(p.real, binary.BigEndian.AppendUint32([]byte(node.Host), uint32(node.Port)))
		p.proxied = append(p.proxied, binary.BigEndian.AppendUint32([]byte(node.Host), uint32(l.Addr().(*net.TCPAddr).Port)))
	}
	for i, l := range listeners {
		go p.serve(l, address(nodes[i]))
	}
	return addresses, nil
}

func address(node kadm.BrokerDetail) string {
	return net.JoinHostPort(node.Host, strconv.Itoa(int(node.Port)))
}

func (p proxies) serve(l net.Listener, target string) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", target)
		if err != nil {
			client.Close()
			continue
		}
		go p.relay(server, client)
		go p.relay(client, server)
	}
}

// relay passes on each frame oneWay after it began to arrive. Frames overlap,
// so the delay does not limit bandwidth.
func (p proxies) relay(to, from net.Conn) {
	type frame struct {
		due  time.Time
		data net.Buffers
	}
	frames := make(chan frame, 64)
	go func() {
		defer to.Close()
		for f := range frames {
			time.Sleep(time.Until(f.due))
			if _, err := f.data.WriteTo(to); err != nil {
				from.Close()
			}
		}
	}()
	defer close(frames)
	for {
		size := make([]byte, 4)
		if _, err := io.ReadFull(from, size); err != nil {
			return
		}
		due, body := time.Now().Add(oneWay), make([]byte, binary.BigEndian.Uint32(size))
		if _, err := io.ReadFull(from, body); err != nil {
			return
		}
		if len(body) < 64<<10 { // larger ones hold records
			for i := range p.real {
				body = bytes.ReplaceAll(body, p.real[i], p.proxied[i])
			}
		}
		frames <- frame{due, net.Buffers{size, body}}
	}
}
