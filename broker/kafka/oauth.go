package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go/sasl"
)

// OAuthBearer is the SASL mechanism OAUTHBEARER (RFC 7628), for [Config].SASL.
type OAuthBearer struct {
	// Token returns a bearer token. It is called for each new connection, perhaps
	// for several at once, and has what is left of the 5 s that a dial may take.
	Token func(ctx context.Context) (string, error)

	// Extensions go to the broker with the token. Some hosted clusters need them.
	Extensions map[string]string
}

var _ sasl.Mechanism = OAuthBearer{}

// The grammar keeps a token or an extension from ending its own field.
var (
	bearerToken    = regexp.MustCompile(`^[!#-~]+$`)
	extensionName  = regexp.MustCompile(`^[A-Za-z]+$`)
	extensionValue = regexp.MustCompile(`^[ -~]+$`)
)

// Name implements [sasl.Mechanism].
func (OAuthBearer) Name() string { return "OAUTHBEARER" }

// Start implements [sasl.Mechanism].
func (o OAuthBearer) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	if o.Token == nil {
		return nil, nil, errors.New("kafka.OAuthBearer: Token is nil")
	}
	token, err := o.Token(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("get a token: %w", err)
	}
	if token = strings.TrimSpace(token); !bearerToken.MatchString(token) {
		return nil, nil, errors.New(`the token must be one word of ASCII, with no "Bearer" before it and no JSON around it`)
	}
	hello := []byte("n,,\x01auth=Bearer " + token + "\x01")
	for _, name := range slices.Sorted(maps.Keys(o.Extensions)) {
		if name == "auth" || !extensionName.MatchString(name) || !extensionValue.MatchString(o.Extensions[name]) {
			return nil, nil, fmt.Errorf(`extension %q: a name is letters, and not "auth"; a value is printable ASCII`, name)
		}
		hello = fmt.Appendf(hello, "%s=%s\x01", name, o.Extensions[name])
	}
	return bearerVerdict{}, append(hello, 1), nil
}

type bearerVerdict struct{}

// Next takes silence for consent. Anything else is the reason for a refusal. The
// connection is then closed, so the broker gets no acknowledgement of it.
func (bearerVerdict) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	if len(challenge) > 0 {
		return false, nil, fmt.Errorf("the broker refused the token: %#.500q", challenge)
	}
	return true, nil, nil
}
