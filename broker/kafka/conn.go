package kafka

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/segmentio/kafka-go/protocol"
)

// versions are the API versions that this package speaks.
var versions = map[protocol.ApiKey]struct{ min, max int16 }{
	protocol.ApiVersions:      {0, 0},
	protocol.SaslHandshake:    {1, 1},
	protocol.SaslAuthenticate: {0, 1},
	protocol.Metadata:         {4, 8}, // before 4, asking for a topic can create it
	protocol.Fetch:            {4, 11},
	protocol.Produce:          {3, 8},
	protocol.ListOffsets:      {2, 5},
	protocol.FindCoordinator:  {0, 2},
	protocol.JoinGroup:        {1, 5},
	protocol.SyncGroup:        {0, 3},
	protocol.OffsetCommit:     {2, 7},
	protocol.OffsetFetch:      {2, 5},
	protocol.ListGroups:       {0, 2},
	protocol.DescribeGroups:   {0, 3},
	protocol.CreateTopics:     {2, 5}, // from 5, the answer has the topic's settings
	protocol.DescribeConfigs:  {1, 2},

	// From version 1, kafka-go reads these two responses' fields in the wrong
	// order, and every error looks like success.
	protocol.Heartbeat:  {0, 0},
	protocol.LeaveGroup: {0, 0},
}

var errNoVersion = errors.New("the broker supports no version of this request that this client speaks")

var errNotKafka = errors.New("the answer is not Kafka's protocol; check the port, and whether the listener needs TLS")

// conn is a connection to one broker, for one request at a time.
type conn struct {
	socket   net.Conn // under any TLS, so that closing it never blocks
	w        io.Writer
	r        *bufio.Reader
	clientID string
	versions map[protocol.ApiKey]int16
	request  bytes.Buffer
	lastID   int32

	expires time.Time // of its SASL session; zero if never
	idle    time.Time // since when
}

// send writes req with tail at its end, waits for the start of the response, and returns the version
// in use and the response's size with its header.
func (c *conn) send(req protocol.Message, tail ...byte) (version int16, size int, err error) {
	version, ok := c.versions[req.ApiKey()]
	if !ok {
		return 0, 0, final("%v: %w", req.ApiKey(), errNoVersion)
	}
	c.lastID++
	c.request.Reset()
	if err := protocol.WriteRequest(&c.request, version, c.lastID, c.clientID, req); err != nil {
		return 0, 0, err
	}
	binary.BigEndian.PutUint32(c.request.Bytes(), uint32(c.request.Len()-4+len(tail)))
	if _, err := (&net.Buffers{c.request.Bytes(), tail}).WriteTo(c.w); err != nil {
		return 0, 0, err
	}
	header, err := c.r.Peek(8)
	if err != nil {
		return 0, 0, err
	}
	size = int(int32(binary.BigEndian.Uint32(header)))
	if size < 4 || int32(binary.BigEndian.Uint32(header[4:])) != c.lastID {
		return 0, 0, errNotKafka
	}
	return version, 4 + size, nil
}

func roundTrip[Response protocol.Message](c *conn, req protocol.Message, tail ...byte) (res Response, err error) {
	version, _, err := c.send(req, tail...)
	if err != nil {
		return res, err
	}
	_, msg, err := protocol.ReadResponse(c.r, req.ApiKey(), version)
	if err != nil {
		return res, err
	}
	res, ok := msg.(Response)
	if !ok {
		return res, fmt.Errorf("the response to %v is a %T", req.ApiKey(), msg)
	}
	return res, nil
}
