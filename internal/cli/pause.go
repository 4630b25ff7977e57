package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
)

func pauseCommand() *cobra.Command {
	var c adminCommand
	cmd := &cobra.Command{
		Use:   "pause [API]",
		Short: "Stop the calls of every API, one API or one key, until resumed",
		Long: `Stop the calls of every API, one API or one key. Jobs are still accepted, and
wait without spending an attempt. A server stops at once, and a stack within 10
seconds. The pause outlasts restarts and deploys.`,
		Example: `  sluice pause --stack sluice
  sluice pause --server http://127.0.0.1:8080 books --key tenant-7`,
		Args: cobra.MaximumNArgs(1),
	}
	c.bind(cmd, func(ctx context.Context, args []string) error {
		scope, err := c.scopeWithArgs(args)
		if err != nil {
			return err
		}
		changed, err := c.operator.Pause(ctx, scope)
		if err != nil {
			return err
		}
		return c.showChanged("Paused", changed)
	})
	return cmd
}

func resumeCommand() *cobra.Command {
	var c adminCommand
	var force bool
	cmd := &cobra.Command{
		Use:   "resume [API]",
		Short: "Let calls go again, after a pause or an open breaker",
		Long: `Lift pauses, close the circuit breaker and wake the waiting jobs. Resuming an API
resumes each of its keys. On a stack, parked jobs move within 70 seconds.

A pause that the API itself asked for, with Retry-After or its own count of what
is left, stays unless you pass --force.`,
		Example: `  sluice resume --stack sluice
  sluice resume --server http://127.0.0.1:8080 books --key tenant-7 --force`,
		Args: cobra.MaximumNArgs(1),
	}
	c.bind(cmd, func(ctx context.Context, args []string) error {
		scope, err := c.scopeWithArgs(args)
		if err != nil {
			return err
		}
		changed, err := c.operator.Resume(ctx, admin.ResumeRequest{Scope: scope, Force: force})
		if err != nil {
			return err
		}
		return c.showChanged("Resumed", changed)
	})
	cmd.Flags().BoolVar(&force, "force", false, "also end the pause that the API asked for")
	return cmd
}

func (c *adminCommand) showChanged(verb string, changed admin.Changed) error {
	return c.print(changed, func(p *printer) {
		for _, scope := range changed.Scopes {
			p.linef("%s %s.", verb, scope)
		}
		p.lines(changed.Notes)
	})
}
