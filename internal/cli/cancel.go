package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
)

func cancelCommand() *cobra.Command {
	var c console
	var all bool
	cmd := c.command(&cobra.Command{
		Use:   "cancel [ID...]",
		Short: "Cancel queued jobs: by id, or all of an API or a key",
		Long: `Cancel queued jobs by id or, with no id, all those of an API or a key. That asks
first, and reads every job's record, which takes a while on a large table. A call
that is in flight is not stopped; pause first, and none will start meanwhile.`,
		Example: `  sluice cancel --stack sluice invoice-42 --key tenant-7
  sluice cancel --stack sluice --api books --key tenant-7
  sluice cancel --server http://127.0.0.1:8080 --all --yes`,
	}, func(ctx context.Context, ids []string) error {
		scope := c.flagScope()
		switch {
		case len(ids) > 0 && all:
			return usageError(errors.New("give ids or --all, not both"))
		case len(ids) > 0:
			return c.cancelEach(ctx, scope, ids)
		case all || scope != admin.Scope{}:
			return c.cancelAll(ctx, scope)
		}
		return usageError(errors.New("say what to cancel: ids, an --api, a --key, or --all"))
	})
	cmd.Flags().BoolVar(&all, "all", false, "every queued job of the API")
	c.addYesFlag()
	return cmd
}

func (c *console) cancelEach(ctx context.Context, scope admin.Scope, ids []string) error {
	var errs []error
	for _, id := range ids {
		result, err := c.Cancel(ctx, admin.Ref{Scope: scope, ID: id})
		if err == nil {
			err = c.show(json.RawMessage(result.JSON()), func(s *sheet) { s.line("Cancelled %s.", id) })
		}
		errs = append(errs, err)
		if err != nil && !errors.Is(err, admin.ErrNotFound) && !errors.Is(err, admin.ErrConflict) {
			break // the rest would fail alike
		}
	}
	return errors.Join(errs...)
}

func (c *console) cancelAll(ctx context.Context, scope admin.Scope) error {
	swept, err := c.CancelAll(ctx, admin.Sweep{Scope: scope, DryRun: !c.yes})
	if err == nil && !c.yes && swept.Cancelled > 0 {
		if err := c.confirm(ctx, fmt.Sprintf("Cancel %s of %s?", count(swept.Cancelled, "queued job"), swept.Scope)); err != nil {
			return err
		}
		swept, err = c.CancelAll(ctx, admin.Sweep{Scope: scope})
	}
	if err != nil {
		return repeatable(err)
	}
	return c.show(swept, func(s *sheet) {
		s.line("Cancelled %s of %s.", count(swept.Cancelled, "job"), swept.Scope)
		if swept.Running > 0 {
			s.line("%s had started, and will run to the end.", count(swept.Running, "call"))
		}
	})
}

// repeatable adds to the error of a long command that it can be taken up again.
func repeatable(err error) error {
	if errors.Is(err, admin.ErrInvalid) {
		return err
	}
	return fmt.Errorf("%w\nsome of the work may be done; run the same command again for the rest", err)
}
