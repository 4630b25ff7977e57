package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/admin/statuspage"
	"github.com/sluice/sluice/internal/httpapi/server"
	"github.com/sluice/sluice/internal/text/terminal"
)

const (
	// watchEvery is how long --watch waits before it reads the status again.
	watchEvery = 2 * time.Second
	// pageShutdownGrace is how long --web lets the page's requests finish after Ctrl-C.
	pageShutdownGrace = 2 * time.Second
)

func statusCommand() *cobra.Command {
	var c adminCommand
	var watch, web bool
	var port uint16
	cmd := &cobra.Command{
		Use:   "status [API]",
		Short: "Show what is waiting, on which limit and until when",
		Long: `Show each API and each key that has a backlog, recent use, a pause or an
override: what is spent of each limit, the calls in flight, pauses and the
breaker, the backlog and when it should be done, and the size of the DLQ.`,
		Example: `  sluice status --server http://127.0.0.1:8080
  sluice status --stack sluice --watch
  sluice status --stack sluice --api books --key tenant-7 --json
  sluice status --stack sluice --web`,
		Args: cobra.MaximumNArgs(1),
	}
	c.bind(cmd, func(ctx context.Context, args []string) error {
		scope, err := c.scopeWithArgs(args)
		if err != nil {
			return err
		}
		status, err := c.operator.Status(ctx, scope)
		switch {
		case err != nil:
			return err
		case web:
			return c.servePage(ctx, port)
		case watch:
			return c.watchStatus(ctx, scope, status)
		}
		return c.showStatus(status)
	})
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "look again every 2 seconds, until Ctrl-C")
	cmd.Flags().BoolVar(&web, "web", false, "serve the status page on loopback, until Ctrl-C")
	cmd.Flags().Uint16Var(&port, "port", 0, "`port` for --web (default any that is free)")
	cmd.MarkFlagsMutuallyExclusive("web", "watch")
	cmd.MarkFlagsMutuallyExclusive("web", "json")
	return cmd
}

func (c *adminCommand) showStatus(status admin.Status) error {
	return c.print(status, func(p *printer) { printStatus(p, status) })
}

// watchStatus shows status, and then each newer one until ctx ends. It carries on
// after an error, since an outage is just when the status is being watched.
func (c *adminCommand) watchStatus(ctx context.Context, scope admin.Scope, status admin.Status) error {
	const clearScreen = "\x1b[H\x1b[2J"
	out := c.cmd.OutOrStdout()
	var readErr error
	for ctx.Err() == nil {
		if !c.json && isTerminal(out) {
			fmt.Fprint(terminal.Raw(out), clearScreen)
		}
		if readErr != nil {
			fmt.Fprintln(c.cmd.ErrOrStderr(), "sluice:", readErr)
		} else if err := c.showStatus(status); err != nil {
			return err
		}

		select {
		case <-time.After(watchEvery):
		case <-ctx.Done():
		}
		status, readErr = c.operator.Status(ctx, scope)
	}
	return nil
}

// servePage serves the status page until ctx ends. The page gets a token of its own,
// since it acts with the user's credentials and other users of this machine can
// reach loopback too.
func (c *adminCommand) servePage(ctx context.Context, port uint16) error {
	listener, err := server.Listen("127.0.0.1:"+strconv.Itoa(int(port)), false)
	if err != nil {
		return usageError(errors.Join(err, errors.New("choose another --port, or leave it out")))
	}
	routes := &server.Routes{Token: rand.Text(), Admin: admin.Handler(c.operator), Page: statuspage.Handler()}
	fmt.Fprintf(c.cmd.OutOrStdout(), "open http://%s/#token=%s\n", listener.Addr(), routes.Token)
	return server.Serve(ctx, listener, routes, pageShutdownGrace, plainLogger(c.cmd.ErrOrStderr()))
}
