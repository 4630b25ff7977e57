package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
)

func limitCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:   "limit",
		Short: "Override limits with no deploy, or show or clear overrides",
		Example: `  sluice limit set --stack sluice --api books 30/minute
  sluice limit show --stack sluice
  sluice limit clear --stack sluice --api books`,
	}, limitSetCommand(), limitShowCommand(), limitClearCommand())
}

func limitSetCommand() *cobra.Command {
	var c adminCommand
	var change admin.LimitChange
	var concurrency int
	cmd := &cobra.Command{
		Use:   "set [LIMIT...]",
		Short: "Override an API's or a key's limits",
		Long: `Override limits, written as in sluice.yaml. Each takes the place of the limit with
the same period, and the others stay: 30/minute leaves 5000/day in force. Without
--key, the change goes to every key.

It is in force within 30 seconds, what was spent stays spent, and it outlasts
restarts and deploys until 'sluice limit clear'.`,
		Example: `  sluice limit set --stack sluice --api books 30/minute
  sluice limit set --stack sluice --api books --key big-tenant 120/minute 10000/day --concurrency 5
  sluice limit set --stack sluice --api books --shared 5000/minute
  sluice limit set --stack sluice --api llm '{rate: 100000/minute, counts: tokens}'`,
	}
	c.bind(cmd, func(ctx context.Context, limits []string) error {
		change.Limits = limits
		if cmd.Flags().Changed("concurrency") {
			change.Concurrency = &concurrency
		} else if len(limits) == 0 {
			return usageError(errors.New("give a limit, such as 30/minute, or --concurrency"))
		}
		return c.changeLimits(ctx, change, nil)
	})
	cmd.Flags().IntVar(&concurrency, "concurrency", 0, "most calls at once for each key; 0 for any `number`")
	cmd.Flags().BoolVar(&change.Shared, "shared", false, "the limits bind all keys together")
	cmd.Flags().BoolVar(&change.Only, "only", false, "drop the limits that are not given")
	return cmd
}

func limitShowCommand() *cobra.Command {
	var c adminCommand
	cmd := &cobra.Command{
		Use:     "show [API]",
		Aliases: []string{"list"},
		Short:   "Show the limits in force beside those configured",
		Example: "  sluice limit show --stack sluice",
		Args:    cobra.MaximumNArgs(1),
	}
	c.bind(cmd, func(ctx context.Context, args []string) error {
		return c.changeLimits(ctx, admin.LimitChange{}, args)
	})
	return cmd
}

func limitClearCommand() *cobra.Command {
	var c adminCommand
	change := admin.LimitChange{Clear: true}
	cmd := &cobra.Command{
		Use:   "clear [API]",
		Short: "Go back to the configured limits",
		Long:  "Clear one key's override or, without --key, all of an API's.",
		Example: `  sluice limit clear --stack sluice --api books
  sluice limit clear --stack sluice --api books --key big-tenant`,
		Args: cobra.MaximumNArgs(1),
	}
	c.bind(cmd, func(ctx context.Context, args []string) error {
		return c.changeLimits(ctx, change, args)
	})
	cmd.Flags().BoolVar(&change.Shared, "shared", false, "only the override on all keys together")
	return cmd
}

// changeLimits makes a change, which may be empty, and shows the limits that are then
// in force. args may name the API.
func (c *adminCommand) changeLimits(ctx context.Context, change admin.LimitChange, args []string) error {
	scope, err := c.scopeWithArgs(args)
	if err != nil {
		return err
	}
	change.Scope = scope
	limits, err := c.operator.Limits(ctx, change)
	if err != nil {
		return err
	}
	return c.print(limits, func(p *printer) { printLimits(p, limits) })
}

func printLimits(p *printer, limits admin.Limits) {
	p.row("API", "KEY", "IN FORCE", "SOURCE")
	for _, quota := range limits.Quotas {
		key := "(each key)"
		if quota.Shared {
			key = "(all keys)"
		} else if quota.Key != nil {
			key = cmp.Or(*quota.Key, "(none)")
		}
		source := "configured"
		if quota.Overridden {
			source = "overridden; configured: " + cmp.Or(quota.Configured, "none")
		}
		p.row(quota.API, key, cmp.Or(quota.InForce, "none"), source)
	}
	p.lines(limits.Notes)
}
