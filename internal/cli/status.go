package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/admin/statuspage"
	"github.com/sluice/sluice/internal/httpapi/server"
	"github.com/sluice/sluice/internal/text/terminal"
)

// watchEvery is the pause between two looks.
const watchEvery = 2 * time.Second

func statusCommand() *cobra.Command {
	var c console
	var watch, web bool
	var port uint16
	cmd := c.command(&cobra.Command{
		Use:   "status [API]",
		Short: "Show what is waiting, on which limit and until when",
		Long: `Show each API and each key that has a backlog, recent use or an order: what is
spent of each limit, the calls in flight, pauses and the breaker, the backlog and
when it should be done, and the size of the DLQ.`,
		Example: `  sluice status --server http://127.0.0.1:8080
  sluice status --stack sluice --watch
  sluice status --stack sluice --api books --key tenant-7 --json
  sluice status --stack sluice --web`,
		Args: cobra.MaximumNArgs(1),
	}, func(ctx context.Context, args []string) error {
		scope, err := c.scope(args...)
		if err != nil {
			return err
		}
		status, err := c.Status(ctx, scope)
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

// watchStatus outlasts an outage, since that is when it is being watched.
func (c *console) watchStatus(ctx context.Context, scope admin.Scope, status admin.Status) (err error) {
	for out := c.cmd.OutOrStdout(); ctx.Err() == nil; status, err = c.Status(ctx, scope) {
		if !c.json && isTerminal(out) {
			fmt.Fprint(terminal.Raw(out), "\x1b[H\x1b[2J")
		}
		if err != nil {
			fmt.Fprintln(c.cmd.ErrOrStderr(), "sluice:", err)
		} else if err := c.showStatus(status); err != nil {
			return err
		}
		select {
		case <-time.After(watchEvery):
		case <-ctx.Done():
		}
	}
	return nil
}

// servePage has a token of its own, since it acts with the user's credentials
// and other users of this machine can reach loopback too.
func (c *console) servePage(ctx context.Context, port uint16) error {
	listener, err := server.Listen("127.0.0.1:"+strconv.Itoa(int(port)), false)
	if err != nil {
		return usageError(errors.Join(err, errors.New("choose another --port, or leave it out")))
	}
	routes := &server.Routes{Token: rand.Text(), Admin: admin.Handler(c.Operator), Page: statuspage.Handler()}
	fmt.Fprintf(c.cmd.OutOrStdout(), "open http://%s/#token=%s\n", listener.Addr(), routes.Token)
	return server.Serve(ctx, listener, routes, watchEvery, plainLog(c.cmd.ErrOrStderr()))
}

func (c *console) showStatus(status admin.Status) error {
	return c.show(status, func(s *sheet) {
		s.row("API", "KEY", "USED", "IN FLIGHT", "BACKLOG", "FINISH", "STATE")
		for _, api := range status.APIs {
			for _, k := range api.Keys {
				inFlight := strconv.Itoa(k.InFlight)
				if k.Concurrency > 0 {
					inFlight += " of " + strconv.Itoa(k.Concurrency)
				}
				s.row(api.Name, cmp.Or(k.Key, "(none)"), usedOf(k.Gate), inFlight, backlogOf(k.Outlook), finishOf(k.Outlook, status.At), stateOf(k, status.At))
			}
			state := stateOf(admin.KeyStatus{Paused: api.Paused, Gate: api.Shared}, status.At)
			if len(api.Keys) > 1 || len(api.Shared.Limits) > 0 || (state != stateOK && !api.Paused) {
				s.row(api.Name, "(all keys)", usedOf(api.Shared), "", backlogOf(api.Outlook), finishOf(api.Outlook, status.At), state)
			}
		}
		s.line("")
		s.line("Queue: %s. DLQ: %s.", count(status.Queue, "message"), count(status.Dead, "dead job"))
		if status.Dead > 0 {
			s.line("See why with 'sluice dlq list'.")
		}
		s.notes(status.Notes)
	})
}

func usedOf(g admin.Gate) string {
	var parts []string
	for _, l := range g.Limits {
		part := fmt.Sprintf("%d of %s", l.Used, l.Limit)
		if l.ProviderLeft != nil {
			part += fmt.Sprintf(" (the API says %d left)", *l.ProviderLeft)
		}
		parts = append(parts, part)
	}
	text := cmp.Or(strings.Join(parts, ", "), "-")
	if g.Overridden {
		text += " (overridden)"
	}
	return text
}

func backlogOf(o admin.Outlook) string {
	text := atLeast(o.Backlog, o.Partial)
	if o.Scheduled > 0 {
		text += " + " + atLeast(o.Scheduled, o.ScheduledPartial) + " scheduled"
	}
	return text
}

func atLeast(n int, partial bool) string {
	if partial {
		return "at least " + strconv.Itoa(n)
	}
	return strconv.Itoa(n)
}

func finishOf(o admin.Outlook, now time.Time) string {
	if o.Finish.IsZero() {
		return "-"
	}
	return moment(o.Finish, now)
}

const stateOK = "ok"

func stateOf(k admin.KeyStatus, now time.Time) string {
	var parts []string
	if k.Paused {
		parts = append(parts, "paused by an operator")
	}
	b := k.Breaker
	if b != nil && b.Until.After(now) {
		parts = append(parts, fmt.Sprintf("breaker open until %s: %s", moment(b.Until, now), clip(b.Cause, reasonWidth)))
	} else if b != nil {
		parts = append(parts, "breaker open until a call succeeds: "+clip(b.Cause, reasonWidth))
	}
	if !k.ThrottledUntil.IsZero() {
		parts = append(parts, "paused by the API until "+moment(k.ThrottledUntil, now))
	}
	switch {
	case len(parts) > 0:
		return strings.Join(parts, "; ")
	case k.Waiting == "":
		return stateOK
	case k.WaitingUntil.IsZero():
		return "waiting for " + k.Waiting
	}
	return fmt.Sprintf("waiting for %s until %s", k.Waiting, moment(k.WaitingUntil, now))
}
