package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/broker/kafka"
)

type saslFlags struct {
	prefix                  flagPrefix
	name                    string
	user, passwordFile      string
	tokenFile, tokenCommand string
	extensions              []string
}

func (f *saslFlags) passwordVariable() string { return f.prefix.variable("sasl-password") }
func (f *saslFlags) tokenVariable() string    { return f.prefix.variable("sasl-token") }

func (f *saslFlags) register(cmd *cobra.Command, prefix flagPrefix) {
	f.prefix = prefix
	textFlag(cmd, &f.name, prefix.flag("sasl"), "log in by this `mechanism`: plain, scram-sha-256, scram-sha-512 or oauthbearer")
	suggest(cmd, prefix.flag("sasl"), "plain", "scram-sha-256", "scram-sha-512", "oauthbearer")
	textFlag(cmd, &f.user, prefix.flag("sasl-user"), "the user's `name`, for plain and scram")
	fileFlag(cmd, &f.passwordFile, prefix.flag("sasl-password-file"), "`file` that holds the password (default $"+f.passwordVariable()+")")
	fileFlag(cmd, &f.tokenFile, prefix.flag("sasl-token-file"), "`file` that holds the token, for oauthbearer (default $"+f.tokenVariable()+")")
	textFlag(cmd, &f.tokenCommand, prefix.flag("sasl-token-command"), "shell `command` that prints the token; it runs for each connection")
	listFlag(cmd, prefix.flag("sasl-extension"), "`name=value` to send with the token", appendTo(&f.extensions))
}

// mechanism returns nil if no flag asks for SASL.
func (f *saslFlags) mechanism() (sasl.Mechanism, error) {
	forPassword := f.user != "" || f.passwordFile != ""
	forToken := f.tokenFile != "" || f.tokenCommand != "" || f.extensions != nil
	name := strings.ReplaceAll(strings.ToLower(f.name), "_", "-")
	switch name {
	case "":
		if forPassword || forToken {
			return nil, errors.New("--sasl is missing: name the mechanism that the other --sasl flags are for")
		}
		return nil, nil
	case "oauthbearer":
		if forPassword {
			return nil, errors.New("--sasl oauthbearer takes a token, and no user or password")
		}
		return f.bearer()
	case "plain", "scram-sha-256", "scram-sha-512":
		if forToken {
			return nil, fmt.Errorf("--sasl %s takes a user and a password, and no token or extension", name)
		}
		return f.login(name)
	}
	return nil, fmt.Errorf("--sasl %q is no mechanism: there are plain, scram-sha-256, scram-sha-512 and oauthbearer", f.name)
}

func (f *saslFlags) login(name string) (sasl.Mechanism, error) {
	password, err := readSecret(f.passwordVariable(), f.passwordFile)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the SASL password: %w", err)
	case f.user == "":
		return nil, fmt.Errorf("--sasl %s needs --sasl-user", name)
	case password == "":
		return nil, fmt.Errorf("--sasl %s needs a password, in $%s or --sasl-password-file", name, f.passwordVariable())
	case name == "plain":
		return plain.Mechanism{Username: f.user, Password: password}, nil
	}
	hash := scram.SHA512
	if name == "scram-sha-256" {
		hash = scram.SHA256
	}
	login, err := scram.Mechanism(hash, f.user, password)
	if err != nil { // which quotes the password
		return nil, errors.New("the SASL user or password has a character that SCRAM forbids")
	}
	return login, nil
}

func (f *saslFlags) bearer() (sasl.Mechanism, error) {
	bearer := kafka.OAuthBearer{Token: f.runTokenCommand, Extensions: make(map[string]string)}
	for _, pair := range f.extensions {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--sasl-extension %q is not name=value", pair)
		}
		bearer.Extensions[name] = value
	}
	if f.tokenCommand != "" {
		if f.tokenFile != "" {
			return nil, errors.New("give --sasl-token-file or --sasl-token-command, not both")
		}
		return bearer, nil
	}
	first, err := readSecret(f.tokenVariable(), f.tokenFile)
	if err != nil {
		return nil, fmt.Errorf("the SASL token: %w", err)
	}
	if first == "" {
		return nil, fmt.Errorf("--sasl oauthbearer needs a token, in $%s, --sasl-token-file or --sasl-token-command", f.tokenVariable())
	}
	// A file gets renewed during a long run. A pipe can be read only once.
	info, err := os.Stat(f.tokenFile)
	renewable := err == nil && info.Mode().IsRegular()
	bearer.Token = func(context.Context) (string, error) {
		if renewable {
			return readSecret(f.tokenVariable(), f.tokenFile)
		}
		return first, nil
	}
	return bearer, nil
}

func (f *saslFlags) runTokenCommand(ctx context.Context) (string, error) {
	shell, flag := "sh", "-c"
	if runtime.GOOS == "windows" {
		shell, flag = "cmd", "/C"
	}
	cmd := exec.CommandContext(ctx, shell, flag, f.tokenCommand)
	cmd.WaitDelay = time.Second
	token, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("--sasl-token-command: %w: %.500s", err, strings.TrimSpace(string(exit.Stderr)))
	}
	if err != nil {
		return "", fmt.Errorf("--sasl-token-command: %w", err)
	}
	return string(token), nil
}
