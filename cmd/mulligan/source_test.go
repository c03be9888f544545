package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func saved(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// asPeopleSave returns text as editors and shells leave it.
func asPeopleSave(t *testing.T, text string) []string {
	t.Helper()
	windows := strings.ReplaceAll(text+"\n", "\n", "\r\n")
	forms := []string{text, text + "\n\n", windows, "\ufeff" + windows, "  " + strings.ReplaceAll(text, "\n", " \n  ") + " "}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		wide, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
		require.NoError(t, err)
		forms = append(forms, wide)
	}
	return forms
}

func TestASecretIsTheSameHoweverItIsSaved(t *testing.T) {
	t.Setenv("MULLIGAN_SASL_PASSWORD", " from the environment\r\n")
	for _, form := range asPeopleSave(t, "größe 1") {
		secret, err := readSecret("MULLIGAN_SASL_PASSWORD", saved(t, form))
		assert.NoError(t, err)
		assert.Equal(t, "größe 1", secret, "%q", form)
	}
	secret, err := readSecret("MULLIGAN_SASL_PASSWORD", "")
	assert.NoError(t, err)
	assert.Equal(t, "from the environment", secret)
}

func TestCertificatesAreTheSameHoweverTheyAreSaved(t *testing.T) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	cert, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)

	for _, form := range asPeopleSave(t, strings.TrimSpace(string(both))) {
		file := saved(t, form)
		cfg, err := (&tlsFlags{ca: file, cert: file}).config()
		require.NoError(t, err)
		assert.Equal(t, [][]byte{cert}, cfg.Certificates[0].Certificate)
		assert.False(t, cfg.RootCAs.Equal(x509.NewCertPool()))
	}
}

func TestAMistakenLoginIsNamedAndItsSecretIsNotShown(t *testing.T) {
	t.Setenv("MULLIGAN_SASL_PASSWORD", "")
	t.Setenv("MULLIGAN_SASL_TOKEN", "")
	c := &cluster{t: t, addr: "127.0.0.1:0"} // it must not get that far
	password := func(text string) []string {
		return []string{"--sasl", "scram-sha-256", "--sasl-user", "app", "--sasl-password-file", saved(t, text)}
	}
	locked := "-----BEGIN ENCRYPTED PRIVATE KEY-----\nhunter2A\n-----END ENCRYPTED PRIVATE KEY-----\n"

	for want, flags := range map[string][]string{
		"is empty":              password("\r\n"),
		"several lines":         password("app\nhunter2"),
		"not UTF-8":             password("hunter2\xe9"),
		"larger than 4 MiB":     password(strings.Repeat("hunter2", 1<<20)),
		"SCRAM forbids":         password("hunter2\a"),
		"needs a password":      {"--sasl", "plain", "--sasl-user", "app"},
		"needs --sasl-user":     {"--sasl", "plain"},
		"needs a token":         {"--sasl", "oauthbearer"},
		"--sasl is missing":     {"--sasl-user", "app"},
		"is no mechanism":       {"--sasl", "gssapi"},
		"not both":              {"--sasl", "oauthbearer", "--sasl-token-file", "f", "--sasl-token-command", "c"},
		"unknown flag":          {"--sasl-password=hunter2"},
		"file is empty":         {"--tls-ca", saved(t, "")},
		"is not PEM":            {"--tls-ca", saved(t, "\x30\x82hunter2")},
		"holds no certificate":  {"--tls-ca", saved(t, locked)},
		"has a passphrase":      {"--tls-cert", saved(t, locked)},
		"--tls-key needs --tls": {"--tls-key", "f"},
	} {
		o := c.dlq(append([]string{"summary"}, flags...)...)
		assert.Equal(t, exitUsage, o.exit, want)
		assert.Contains(t, o.remarks, want)
		assert.NotContains(t, o.remarks, "hunter2")
	}
}

func TestATokenFileIsReadAgainForEachConnection(t *testing.T) {
	file := saved(t, "old")
	login, err := (&saslFlags{name: "oauthbearer", tokenFile: file}).mechanism()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, []byte("renewed\n"), 0o600))

	_, hello, err := login.Start(t.Context())

	require.NoError(t, err)
	assert.Contains(t, string(hello), "Bearer renewed\x01")
}

func TestATokenCommandThatFailsSaysWhy(t *testing.T) {
	_, err := (&saslFlags{tokenCommand: "echo log in first>&2 && exit 7"}).runTokenCommand(t.Context())

	assert.ErrorContains(t, err, "exit status 7: log in first")
}
