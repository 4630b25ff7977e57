package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/job"
)

const (
	defaultListLimit = 100
	// These are the widths of a listing's columns. 'dlq show' has the whole text.
	reasonWidth = 80
	callWidth   = 40
	// maxIndentDepth is the deepest that a job may nest and still be shown indented.
	maxIndentDepth = 20

	partialDLQMessage = "Only a part of the DLQ could be read: another command is reading it, " +
		"or too many other jobs are in the way. Try again, or redrive or purge some of those first."
)

func dlqCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:   "dlq",
		Short: "List, show, redrive or purge dead jobs",
		Example: `  sluice dlq list --stack sluice
  sluice dlq show --stack sluice invoice-42
  sluice dlq redrive --stack sluice --reason attempts_exhausted`,
	}, dlqListCommand(), dlqShowCommand(), dlqRedriveCommand(), dlqPurgeCommand())
}

// bindDLQ is [adminCommand.bind] for a command whose flags and arguments select dead letters.
func (c *adminCommand) bindDLQ(cmd *cobra.Command, run func(context.Context, admin.DLQFilter) error) {
	reason := cmd.Flags().String("reason", "", "only jobs that died with this code, or with this `text` in their reason")
	c.bind(cmd, func(ctx context.Context, ids []string) error {
		if cmd.Flags().Changed("reason") && *reason == "" {
			return usageError(errors.New("--reason is empty, and would match every job"))
		}
		return run(ctx, admin.DLQFilter{Scope: c.scope(), IDs: ids, Reason: *reason})
	})
}

func dlqListCommand() *cobra.Command {
	var c adminCommand
	var limit int
	cmd := &cobra.Command{
		Use:   "list [ID...]",
		Short: "List dead jobs with their reasons",
		Example: `  sluice dlq list --stack sluice
  sluice dlq list --server http://127.0.0.1:8080 --api books --reason 404 --json`,
	}
	c.bindDLQ(cmd, func(ctx context.Context, selection admin.DLQFilter) error {
		selection.Limit = limit
		list, err := c.operator.DeadLetters(ctx, selection)
		if err != nil {
			return err
		}
		return c.print(list, func(p *printer) { printDeadLetters(p, list, selection) })
	})
	cmd.Flags().IntVar(&limit, "limit", defaultListLimit, "stop after this `number`, at most 10000")
	return cmd
}

func printDeadLetters(p *printer, list admin.DeadLetters, selection admin.DLQFilter) {
	filtered := selection.Scope != admin.Scope{} || len(selection.IDs) > 0 || selection.Reason != ""
	switch {
	case len(list.DeadLetters) > 0:
		p.row("ID", "API", "KEY", "DIED", "CALL", "CODE", "REASON")
	case list.Partial:
		p.linef("No dead job was found. %s", partialDLQMessage)
		return
	case filtered:
		p.linef("No dead job matches.")
	default:
		p.linef("No dead jobs.")
	}

	for _, dead := range list.DeadLetters {
		p.row(
			dead.ID,
			cmp.Or(dead.API, "-"),
			cmp.Or(dead.Key, "-"),
			cmp.Or(diedAt(dead), "-"),
			cmp.Or(truncate(dead.Call, callWidth), "-"),
			cmp.Or(dead.Code, "-"),
			truncate(dead.Reason, reasonWidth),
		)
	}
	if list.Partial {
		p.linef("This is a part of the DLQ, and may lack the latest: " +
			"raise --limit, or narrow it with --api, --key or --reason.")
	}
}

func diedAt(dead admin.DeadLetter) string {
	if dead.Died.IsZero() {
		return ""
	}
	return formatTime(dead.Died, time.Now())
}

func dlqShowCommand() *cobra.Command {
	var c adminCommand
	cmd := &cobra.Command{
		Use:     "show ID",
		Short:   "Show a dead job whole, with the API's last reply",
		Example: "  sluice dlq show --stack sluice invoice-42",
		Args:    cobra.ExactArgs(1),
	}
	c.bindDLQ(cmd, func(ctx context.Context, selection admin.DLQFilter) error {
		selection.Content = true
		list, err := c.operator.DeadLetters(ctx, selection)
		if err == nil && len(list.DeadLetters) == 0 {
			err = notInDLQ(selection.IDs, list.Partial)
		}
		for _, dead := range list.DeadLetters {
			err = errors.Join(err, c.showDeadLetter(ctx, dead))
		}
		return err
	})
	return cmd
}

// notInDLQ is the error for ids that were not found. partial says that some of the DLQ
// could not be read.
func notInDLQ(ids []string, partial bool) error {
	which := strings.Join(ids, " or ")
	if partial {
		return fmt.Errorf("did not come to %s, which may still be dead: "+
			"'sluice get' shows where a job stands, and why it died\n%s", which, partialDLQMessage)
	}
	return fmt.Errorf("the DLQ has no %s: 'sluice dlq list' shows what it has, and 'sluice get' where a job stands", which)
}

func (c *adminCommand) showDeadLetter(ctx context.Context, dead admin.DeadLetter) error {
	whole := struct {
		admin.DeadLetter
		Result *job.Result `json:"result,omitempty"`
	}{DeadLetter: dead}
	// A dead letter outlasts its job's record, so it is shown without one if need be.
	ref := admin.Ref{Scope: admin.Scope{API: dead.API, Key: &dead.Key}, ID: dead.ID}
	result, err := c.operator.Get(ctx, ref)
	if err == nil {
		whole.Result = &result
	}

	return c.print(whole, func(p *printer) {
		p.field("Job", dead.ID)
		p.field("API", dead.API)
		p.field("Key", dead.Key)
		p.field("Died", diedAt(dead))
		p.field("Code", dead.Code)
		p.field("Reason", dead.Reason)
		if whole.Result != nil {
			printReply(p, *whole.Result)
		}
		p.text("\n" + indentJSON(dead.Job) + dead.Message)
	})
}

// indentJSON leaves deep JSON on one line, since indenting grows with the square of the depth.
func indentJSON(text json.RawMessage) string {
	if job.NestsDeeper(text, maxIndentDepth) {
		return string(text)
	}
	var out bytes.Buffer
	if err := json.Indent(&out, text, "", "  "); err != nil {
		return string(text)
	}
	return out.String()
}
