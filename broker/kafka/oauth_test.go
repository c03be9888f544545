package kafka_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker/kafka"
)

func ExampleOAuthBearer() {
	login := kafka.OAuthBearer{Token: func(context.Context) (string, error) {
		token, err := os.ReadFile("/var/run/secrets/kafka/token")
		return string(token), err
	}}
	b, err := kafka.New(kafka.Config{Brokers: []string{"kafka.example.com:9093"}, TLS: &tls.Config{}, SASL: login})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
}

func bearing(token string, err error, extensions map[string]string) kafka.OAuthBearer {
	return kafka.OAuthBearer{Token: func(context.Context) (string, error) { return token, err }, Extensions: extensions}
}

func TestOAuthBearerSendsAFreshTokenEachTime(t *testing.T) {
	issued := 0
	bearer := kafka.OAuthBearer{Extensions: map[string]string{"pool": "p-1", "cluster": "c-1"}, Token: func(context.Context) (string, error) {
		issued++
		return fmt.Sprintln("token." + fmt.Sprint(issued)), nil
	}}
	for _, token := range []string{"token.1", "token.2"} {
		state, hello, err := bearer.Start(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "n,,\x01auth=Bearer "+token+"\x01cluster=c-1\x01pool=p-1\x01\x01", string(hello))

		done, _, err := state.Next(t.Context(), nil)
		assert.NoError(t, err)
		assert.True(t, done)
	}
}

func TestOAuthBearerReportsTheBrokersReason(t *testing.T) {
	state, _, err := bearing("secret", nil, nil).Start(t.Context())
	require.NoError(t, err)

	_, _, err = state.Next(t.Context(), []byte(`{"status":"invalid_token"}`))

	assert.ErrorContains(t, err, `{"status":"invalid_token"}`)
}

func TestOAuthBearerSendsNothingMalformed(t *testing.T) {
	for _, tc := range []struct {
		bearer kafka.OAuthBearer
		want   string
	}{
		{kafka.OAuthBearer{}, "Token is nil"},
		{bearing("", errors.New("the issuer is away"), nil), "the issuer is away"},
		{bearing("", nil, nil), "one word"},
		{bearing("Bearer secret", nil, nil), "one word"},
		{bearing(`{"access_token":"secret"}`, nil, nil), "no JSON"},
		{bearing("secret\x01a=b", nil, nil), "one word"},
		{bearing("secret", nil, map[string]string{"auth": "x"}), `extension "auth"`},
		{bearing("secret", nil, map[string]string{"pool": "x\x01"}), `extension "pool"`},
	} {
		_, _, err := tc.bearer.Start(t.Context())
		require.ErrorContains(t, err, tc.want)
		assert.NotContains(t, err.Error(), "secret")
	}
}
