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
	var c adminCommand
	var all bool
	cmd := &cobra.Command{
		Use:   "cancel [ID...]",
		Short: "Cancel queued jobs: by id, or all of an API or a key",
		Long: `Cancel queued jobs by id or, with no id, all those of an API or a key. That asks
first, and reads every job's record, which takes a while on a large table. A call
that is in flight is not stopped; pause first, and none will start meanwhile.`,
		Example: `  sluice cancel --stack sluice invoice-42 --key tenant-7
  sluice cancel --stack sluice --api books --key tenant-7
  sluice cancel --server http://127.0.0.1:8080 --all --yes`,
	}
	c.bind(cmd, func(ctx context.Context, ids []string) error {
		scope := c.scope()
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

func (c *adminCommand) cancelEach(ctx context.Context, scope admin.Scope, ids []string) error {
	var errs []error
	for _, id := range ids {
		result, err := c.operator.Cancel(ctx, admin.Ref{Scope: scope, ID: id})
		if err == nil {
			err = c.print(json.RawMessage(result.JSON()), func(p *printer) { p.linef("Cancelled %s.", id) })
		}
		errs = append(errs, err)

		onlyThisJob := errors.Is(err, admin.ErrNotFound) || errors.Is(err, admin.ErrConflict)
		if err != nil && !onlyThisJob {
			break // the rest would fail alike
		}
	}
	return errors.Join(errs...)
}

// cancelAll cancels every queued job in scope. Without --yes, it counts them and asks first.
func (c *adminCommand) cancelAll(ctx context.Context, scope admin.Scope) error {
	result, err := c.operator.CancelAll(ctx, admin.CancelAllRequest{Scope: scope, DryRun: !c.yes})
	if err != nil {
		return withRerunHint(err)
	}
	if !c.yes && result.Cancelled > 0 {
		question := fmt.Sprintf("Cancel %s of %s?", count(result.Cancelled, "queued job"), result.Scope)
		if err := c.confirm(ctx, question); err != nil {
			return err
		}
		result, err = c.operator.CancelAll(ctx, admin.CancelAllRequest{Scope: scope})
		if err != nil {
			return withRerunHint(err)
		}
	}

	return c.print(result, func(p *printer) {
		p.linef("Cancelled %s of %s.", count(result.Cancelled, "job"), result.Scope)
		if result.Running > 0 {
			p.linef("%s had started, and will run to the end.", count(result.Running, "call"))
		}
	})
}
