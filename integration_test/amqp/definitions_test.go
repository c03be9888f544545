package amqp_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// The users of definitions, and the prefixes of the queues that its policies match.
const (
	readOnly    = "read-only"
	noWrite     = "no-write"
	noConfigure = "no-configure"
	noWaitRead  = "no-wait-read"

	limitedTo5    = "limit5-"
	expiringWaits = "expires-"
)

const definitions = `{
	"users": [
		{"name": "read-only", "password": "test", "tags": []},
		{"name": "no-write", "password": "test", "tags": []},
		{"name": "no-configure", "password": "test", "tags": []},
		{"name": "no-wait-read", "password": "test", "tags": []}
	],
	"permissions": [
		{"vhost": "/", "user": "read-only", "configure": "^$", "write": "^$", "read": ".*"},
		{"vhost": "/", "user": "no-write", "configure": ".*", "write": "^$", "read": ".*"},
		{"vhost": "/", "user": "no-configure", "configure": "^$", "write": ".*", "read": ".*"},
		{"vhost": "/", "user": "no-wait-read", "configure": "^$", "write": ".*", "read": "^[^.]*$"}
	],
	"policies": [
		{"vhost": "/", "name": "limit5", "pattern": "^limit5-", "apply-to": "queues", "definition": {"delivery-limit": 5}},
		{"vhost": "/", "name": "expires", "pattern": "^expires-.*\\.wait\\.", "apply-to": "queues", "definition": {"expires": 3000}}
	]
}`

var defined sync.Once

// define gives the broker the users and policies of definitions.
func (s *scene) define() {
	need(s.T, "PORT")
	defined.Do(func() {
		file := filepath.Join(s.TempDir(), "definitions.json")
		require.NoError(s, os.WriteFile(file, []byte(definitions), 0o600))
		script(s.T, "ctl", "import_definitions", file)
		s.await("the users", func() bool {
			conn, err := amqp091.Dial(s.urlOf(noWaitRead))
			return err == nil && conn.Close() == nil
		})
	})
}

func (s *scene) urlOf(user string) string {
	return strings.Replace(s.url, "://", "://"+user+":test@", 1)
}

// as returns the URLs for a user of definitions, or for the administrator if user is empty.
func (s *scene) as(user string) []string {
	if s.define(); user == "" {
		return []string{s.url}
	}
	return []string{s.urlOf(user)}
}
