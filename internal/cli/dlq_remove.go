package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
)

func dlqRedriveCommand() *cobra.Command {
	var c adminCommand
	cmd := &cobra.Command{
		Use:   "redrive [ID...]",
		Short: "Queue dead jobs again: all, or by id, API, key or reason",
		Long: `Queue dead jobs again, at the back of their line and with their attempts reset.
With no id or filter, all of them. It is safe to interrupt: no job is lost or
started twice, and running it again does the rest.`,
		Example: `  sluice dlq redrive --stack sluice
  sluice dlq redrive --stack sluice invoice-42 invoice-43
  sluice dlq redrive --stack sluice --api books --reason attempts_exhausted`,
	}
	c.bindDLQ(cmd, func(ctx context.Context, selection admin.DLQFilter) error {
		removed, err := c.operator.Redrive(ctx, selection)
		if err != nil {
			return withRerunHint(err)
		}
		return c.showRemoved("Redrove", selection, removed)
	})
	cmd.Flags().Bool("all", false, "all of them, as with no id or filter")
	return cmd
}

func dlqPurgeCommand() *cobra.Command {
	var c adminCommand
	cmd := &cobra.Command{
		Use:   "purge [ID...]",
		Short: "Delete dead jobs for good: all, or by id, API, key or reason",
		Long:  "Delete dead jobs from the DLQ, after asking. They can then no longer be redriven.",
		Example: `  sluice dlq purge --stack sluice
  sluice dlq purge --stack sluice --reason expired --yes`,
	}
	c.bindDLQ(cmd, func(ctx context.Context, selection admin.DLQFilter) error {
		if !c.yes {
			list, err := c.operator.DeadLetters(ctx, selection)
			if err != nil {
				return err
			}
			if len(list.DeadLetters) == 0 {
				// There is nothing to ask about, so nothing that turns up now may be deleted.
				return c.showRemoved("Purged", selection, admin.Removed{Partial: list.Partial})
			}
			selection.DiedBy, err = c.confirmPurge(ctx, list)
			if err != nil {
				return err
			}
		}
		removed, err := c.operator.Purge(ctx, selection)
		if err != nil {
			return withRerunHint(err)
		}
		return c.showRemoved("Purged", selection, removed)
	})
	c.addYesFlag()
	return cmd
}

// confirmPurge asks the user about a listing, which is not empty and has the latest first.
// It returns the time that spares the jobs which die after they were counted.
func (c *adminCommand) confirmPurge(ctx context.Context, list admin.DeadLetters) (diedBy time.Time, err error) {
	howMany := count(len(list.DeadLetters), "dead job")
	diedBy = list.DeadLetters[0].Died
	switch {
	case list.Partial:
		howMany = "at least " + howMany
		diedBy = time.Now()
	case !diedBy.After(time.Unix(1, 0)):
		// The zero time would spare nothing. This one spares every dead letter that has a date.
		diedBy = time.Unix(1, 0)
	}
	return diedBy, c.confirm(ctx, "Delete "+howMany+" for good?")
}

func (c *adminCommand) showRemoved(verb string, selection admin.DLQFilter, removed admin.Removed) error {
	if removed.Count+removed.Stale == 0 && len(selection.IDs) > 0 {
		return notInDLQ(selection.IDs, removed.Partial)
	}
	return c.print(removed, func(p *printer) {
		p.linef("%s %s.", verb, count(removed.Count, "job"))
		if removed.Stale > 0 {
			p.linef("Dropped %s whose job had been started again already.", count(removed.Stale, "letter"))
		}
		if removed.Partial {
			p.linef("%s", partialDLQMessage)
		}
	})
}
