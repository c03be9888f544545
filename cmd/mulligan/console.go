package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/deadletter/console"
)

const (
	consoleTokenVariable = "MULLIGAN_CONSOLE_TOKEN"
	consoleAddress       = "127.0.0.1:8642"
)

func consoleCommand() *cobra.Command {
	var from source
	var site consoleFlags
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve a web page to look at dead letters and send them back",
		Long: `Serves a page with the causes of a dead-letter topic, its letters, and redrive
and dismiss with a preview. It joins no group, and writes only what you agree to.

It listens on loopback. Any other address needs a token, from
$` + consoleTokenVariable + ` or --token-file, and TLS from a proxy in front.`,
		Example: "  mulligan console --brokers localhost:9092 --topic orders.dlq",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			defer from.close()
			topic, err := from.open(cmd.Context(), newScreen(cmd).remark)
			if err != nil {
				return err
			}
			if err := site.listen(); err != nil {
				return err
			}
			defer site.listener.Close()
			return site.serve(cmd.Context(), cmd, console.Config{Topic: topic})
		},
	}
	from.register(cmd)
	from.registerVia(cmd)
	site.register(cmd)
	return cmd
}

// consoleFlags say where a console is served, and to whom.
type consoleFlags struct {
	address, tokenFile string
	readOnly           bool

	token    string
	listener net.Listener
}

func (f *consoleFlags) register(cmd *cobra.Command) {
	textFlag(cmd, &f.address, "listen", "the `host:port` to serve the page at (default "+consoleAddress+")")
	fileFlag(cmd, &f.tokenFile, "token-file", "`file` that holds the token that visitors need (default $"+consoleTokenVariable+")")
	cmd.Flags().BoolVar(&f.readOnly, "read-only", false, "show the page, and refuse every action")
}

// listen opens no port that it would have to refuse.
func (f *consoleFlags) listen() (err error) {
	if f.token, err = readSecret(consoleTokenVariable, f.tokenFile); err != nil {
		return fmt.Errorf("the console's token: %w", err)
	}
	address := strings.TrimSuffix(strings.TrimPrefix(cmp.Or(f.address, consoleAddress), "http://"), "/")
	if _, err := strconv.ParseUint(address, 10, 16); err == nil {
		address = "127.0.0.1:" + address
	}
	at, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return fmt.Errorf("--listen takes host:port, such as %s: %w", consoleAddress, err)
	}
	if !at.IP.IsLoopback() && f.token == "" {
		return fmt.Errorf("--listen %s is open to other machines, so it needs a token: set $%s or --token-file, or listen on 127.0.0.1", address, consoleTokenVariable)
	}
	if f.listener, err = net.Listen("tcp", at.String()); err != nil {
		return fmt.Errorf("%w; name another address with --listen", err)
	}
	return nil
}

// serve returns nil once ctx has ended and an action under way has come to rest.
func (f *consoleFlags) serve(ctx context.Context, cmd *cobra.Command, cfg console.Config) error {
	cfg.Token, cfg.ReadOnly, cfg.Operator = f.token, f.readOnly, operator()
	if cfg.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)); f.token != "" {
		cfg.Operator = "a visitor to the console of " + cfg.Operator // a token names nobody
	}
	page, err := console.New(cfg)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:        page, // at any path, since a proxy may leave its prefix on
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   time.Minute,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 64 << 10,
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The console is at http://%v/ until you press Ctrl-C.\n", f.listener.Addr())
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err = server.Serve(f.listener); errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	return errors.Join(err, page.Close())
}
