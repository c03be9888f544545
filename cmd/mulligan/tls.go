package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

type tlsFlags struct {
	on                        bool
	ca, cert, key, serverName string
}

func (f *tlsFlags) register(cmd *cobra.Command, prefix flagPrefix) {
	cmd.Flags().BoolVar(&f.on, prefix.flag("tls"), false, "connect with TLS; each other --"+prefix.flag("tls")+" flag implies it")
	fileFlag(cmd, &f.ca, prefix.flag("tls-ca"), "PEM `file` of the authorities to trust (default the system's)")
	fileFlag(cmd, &f.cert, prefix.flag("tls-cert"), "PEM `file` of the client's certificate")
	fileFlag(cmd, &f.key, prefix.flag("tls-key"), "PEM `file` of the client's key (default the certificate's file)")
	textFlag(cmd, &f.serverName, prefix.flag("tls-server-name"), "the `name` in the brokers' certificates (default each one's host)")
}

// config returns nil if no flag asks for TLS.
func (f *tlsFlags) config() (*tls.Config, error) {
	if *f == (tlsFlags{}) {
		return nil, nil
	}
	cfg := &tls.Config{ServerName: f.serverName}
	if f.ca != "" {
		authorities, err := readPEM(f.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("--tls-ca: %s holds no certificate that can be read", f.ca)
		}
	}
	if f.cert != "" || f.key != "" {
		pair, err := f.keyPair()
		if err != nil {
			return nil, err
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}

func (f *tlsFlags) keyPair() (pair tls.Certificate, err error) {
	if f.cert == "" {
		return pair, errors.New("--tls-key needs --tls-cert")
	}
	cert, err := readPEM(f.cert)
	if err != nil {
		return pair, fmt.Errorf("--tls-cert: %w", err)
	}
	keyFile := cmp.Or(f.key, f.cert)
	key := cert
	if keyFile != f.cert { // a pipe can be read only once
		if key, err = readPEM(keyFile); err != nil {
			return pair, fmt.Errorf("--tls-key: %w", err)
		}
	}
	if pair, err = tls.X509KeyPair(cert, key); err == nil {
		return pair, nil
	}
	if strings.Contains(string(key), "ENCRYPTED") {
		return pair, fmt.Errorf("--tls-key: %s has a passphrase; decrypt it with openssl pkey", keyFile)
	}
	return pair, fmt.Errorf("--tls-cert %s with --tls-key %s: %w", f.cert, keyFile, err)
}

// readPEM drops the indentation that a certificate copied out of YAML has.
func readPEM(file string) ([]byte, error) {
	text, err := readText(file)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(text, "-----BEGIN ") {
		return nil, fmt.Errorf("%s is not PEM text in UTF-8: it has no BEGIN line; convert DER, PKCS #12 or JKS first", file)
	}
	var blocks []byte
	for _, line := range strings.FieldsFunc(text, func(r rune) bool { return r == '\r' || r == '\n' }) {
		blocks = fmt.Appendln(blocks, strings.TrimSpace(line))
	}
	return blocks, nil
}
