package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
)

func pauseCommand() *cobra.Command {
	var c console
	return c.command(&cobra.Command{
		Use:   "pause [API]",
		Short: "Stop the calls of every API, one API or one key, until resumed",
		Long: `Stop the calls of every API, one API or one key. Jobs are still accepted, and
wait without spending an attempt. A server stops at once, and a stack within 10
seconds. The pause outlasts restarts and deploys.`,
		Example: `  sluice pause --stack sluice
  sluice pause --server http://127.0.0.1:8080 books --key tenant-7`,
		Args: cobra.MaximumNArgs(1),
	}, func(ctx context.Context, args []string) error {
		return c.steer(args, "Paused", func(s admin.Scope) (admin.Changed, error) { return c.Pause(ctx, s) })
	})
}

func resumeCommand() *cobra.Command {
	var c console
	var force bool
	cmd := c.command(&cobra.Command{
		Use:   "resume [API]",
		Short: "Let calls go again, after a pause or an open breaker",
		Long: `Lift pauses, close the circuit breaker and wake the waiting jobs. Resuming an API
resumes each of its keys. On a stack, parked jobs move within 70 seconds.

A pause that the API itself asked for, with Retry-After or its own count of what
is left, stays unless you pass --force.`,
		Example: `  sluice resume --stack sluice
  sluice resume --server http://127.0.0.1:8080 books --key tenant-7 --force`,
		Args: cobra.MaximumNArgs(1),
	}, func(ctx context.Context, args []string) error {
		return c.steer(args, "Resumed", func(s admin.Scope) (admin.Changed, error) {
			return c.Resume(ctx, admin.Resumption{Scope: s, Force: force})
		})
	})
	cmd.Flags().BoolVar(&force, "force", false, "also end the pause that the API asked for")
	return cmd
}

func (c *console) steer(args []string, verb string, act func(admin.Scope) (admin.Changed, error)) error {
	scope, err := c.scope(args...)
	if err != nil {
		return err
	}
	done, err := act(scope)
	if err != nil {
		return err
	}
	return c.show(done, func(s *sheet) {
		for _, scope := range done.Scopes {
			s.line("%s %s.", verb, scope)
		}
		s.notes(done.Notes)
	})
}
