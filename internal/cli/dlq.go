package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/job"
)

const (
	defaultListed = 100
	// The widths of a listing's columns; 'dlq show' has the whole text.
	reasonWidth = 80
	callWidth   = 40
	// maxIndented is the most levels of a job that are shown indented.
	maxIndented = 20

	unreadLetters = "Only a part of the DLQ could be read: another command is reading it, or too many other jobs are in the way. Try again, or redrive or purge some of those first."
)

func dlqCommand() *cobra.Command {
	return parent(&cobra.Command{
		Use:   "dlq",
		Short: "List, show, redrive or purge dead jobs",
		Example: `  sluice dlq list --stack sluice
  sluice dlq show --stack sluice invoice-42
  sluice dlq redrive --stack sluice --reason attempts_exhausted`,
	}, dlqListCommand(), dlqShowCommand(), dlqRedriveCommand(), dlqPurgeCommand())
}

// dlqSubcommand completes a command whose flags and arguments select letters.
func (c *console) dlqSubcommand(cmd *cobra.Command, run func(context.Context, admin.Selection) error) *cobra.Command {
	reason := cmd.Flags().String("reason", "", "only jobs that died with this code, or with this `text` in their reason")
	return c.command(cmd, func(ctx context.Context, ids []string) error {
		if cmd.Flags().Changed("reason") && *reason == "" {
			return usageError(errors.New("--reason is empty, and would match every job"))
		}
		return run(ctx, admin.Selection{Scope: c.flagScope(), IDs: ids, Reason: *reason})
	})
}

func dlqListCommand() *cobra.Command {
	var c console
	var limit int
	cmd := c.dlqSubcommand(&cobra.Command{
		Use:   "list [ID...]",
		Short: "List dead jobs with their reasons",
		Example: `  sluice dlq list --stack sluice
  sluice dlq list --server http://127.0.0.1:8080 --api books --reason 404 --json`,
	}, func(ctx context.Context, selection admin.Selection) error {
		selection.Limit = limit
		list, err := c.DeadLetters(ctx, selection)
		if err != nil {
			return err
		}
		return c.show(list, func(s *sheet) { s.letters(list, selection) })
	})
	cmd.Flags().IntVar(&limit, "limit", defaultListed, "stop after this `number`, at most 10000")
	return cmd
}

func (s *sheet) letters(list admin.DeadLetters, of admin.Selection) {
	switch {
	case len(list.DeadLetters) > 0:
		s.row("ID", "API", "KEY", "DIED", "CALL", "CODE", "REASON")
	case list.Partial:
		s.line("No dead job was found. %s", unreadLetters)
		return
	case of.Scope != admin.Scope{} || len(of.IDs) > 0 || of.Reason != "":
		s.line("No dead job matches.")
	default:
		s.line("No dead jobs.")
	}
	for _, l := range list.DeadLetters {
		s.row(l.ID, cmp.Or(l.API, "-"), cmp.Or(l.Key, "-"), cmp.Or(diedAt(l), "-"), cmp.Or(clip(l.Call, callWidth), "-"), cmp.Or(l.Code, "-"), clip(l.Reason, reasonWidth))
	}
	if list.Partial {
		s.line("This is a part of the DLQ, and may lack the latest: raise --limit, or narrow it with --api, --key or --reason.")
	}
}

func diedAt(l admin.DeadLetter) string {
	if l.Died.IsZero() {
		return ""
	}
	return moment(l.Died, time.Now())
}

func dlqShowCommand() *cobra.Command {
	var c console
	return c.dlqSubcommand(&cobra.Command{
		Use:     "show ID",
		Short:   "Show a dead job whole, with the API's last reply",
		Example: "  sluice dlq show --stack sluice invoice-42",
		Args:    cobra.ExactArgs(1),
	}, func(ctx context.Context, selection admin.Selection) error {
		selection.Content = true
		list, err := c.DeadLetters(ctx, selection)
		if err == nil && len(list.DeadLetters) == 0 {
			err = notInDLQ(selection.IDs, list.Partial)
		}
		for _, l := range list.DeadLetters {
			err = errors.Join(err, c.showLetter(ctx, l))
		}
		return err
	})
}

func notInDLQ(ids []string, partial bool) error {
	if partial {
		return fmt.Errorf("did not come to %s, which may still be dead: 'sluice get' shows where a job stands, and why it died\n%s", strings.Join(ids, " or "), unreadLetters)
	}
	return fmt.Errorf("the DLQ has no %s: 'sluice dlq list' shows what it has, and 'sluice get' where a job stands", strings.Join(ids, " or "))
}

func (c *console) showLetter(ctx context.Context, l admin.DeadLetter) error {
	whole := struct {
		admin.DeadLetter
		Result *job.Result `json:"result,omitempty"`
	}{DeadLetter: l}
	// A letter outlasts its job's record.
	r, err := c.Get(ctx, admin.Ref{Scope: admin.Scope{API: l.API, Key: &l.Key}, ID: l.ID})
	if err == nil {
		whole.Result = &r
	}
	return c.show(whole, func(s *sheet) {
		s.fields("Job", l.ID, "API", l.API, "Key", l.Key, "Died", diedAt(l), "Code", l.Code, "Reason", l.Reason)
		if whole.Result != nil {
			s.reply(*whole.Result)
		}
		s.text("\n" + indented(l.Job) + l.Message)
	})
}

// indented leaves deep JSON on one line, since indenting grows with the square of the depth.
func indented(text json.RawMessage) string {
	var out bytes.Buffer
	if job.NestsDeeper(text, maxIndented) || json.Indent(&out, text, "", "  ") != nil {
		return string(text)
	}
	return out.String()
}

func dlqRedriveCommand() *cobra.Command {
	var c console
	cmd := c.dlqSubcommand(&cobra.Command{
		Use:   "redrive [ID...]",
		Short: "Queue dead jobs again: all, or by id, API, key or reason",
		Long: `Queue dead jobs again, at the back of their line and with their attempts reset.
With no id or filter, all of them. It is safe to interrupt: no job is lost or
started twice, and running it again does the rest.`,
		Example: `  sluice dlq redrive --stack sluice
  sluice dlq redrive --stack sluice invoice-42 invoice-43
  sluice dlq redrive --stack sluice --api books --reason attempts_exhausted`,
	}, func(ctx context.Context, selection admin.Selection) error {
		removed, err := c.Redrive(ctx, selection)
		return c.showRemoved("Redrove", selection, removed, err)
	})
	cmd.Flags().Bool("all", false, "all of them, as with no id or filter")
	return cmd
}

func dlqPurgeCommand() *cobra.Command {
	var c console
	cmd := c.dlqSubcommand(&cobra.Command{
		Use:   "purge [ID...]",
		Short: "Delete dead jobs for good: all, or by id, API, key or reason",
		Long:  "Delete dead jobs from the DLQ, after asking. They can then no longer be redriven.",
		Example: `  sluice dlq purge --stack sluice
  sluice dlq purge --stack sluice --reason expired --yes`,
	}, func(ctx context.Context, selection admin.Selection) (err error) {
		if !c.yes {
			selection, err = c.confirmPurge(ctx, selection)
			if err != nil {
				return err
			}
		}
		removed, err := c.Purge(ctx, selection)
		return c.showRemoved("Purged", selection, removed, err)
	})
	c.addYesFlag()
	return cmd
}

// confirmPurge narrows the selection to spare the jobs that die while it asks.
func (c *console) confirmPurge(ctx context.Context, selection admin.Selection) (admin.Selection, error) {
	list, err := c.DeadLetters(ctx, selection)
	if err != nil {
		return selection, err
	}
	// Whatever has a date died after this one.
	selection.DiedBy = time.Unix(1, 0)
	if len(list.DeadLetters) == 0 {
		return selection, nil
	}
	selection.DiedBy = slices.MaxFunc([]time.Time{selection.DiedBy, list.DeadLetters[0].Died}, time.Time.Compare)
	how := count(len(list.DeadLetters), "dead job")
	if list.Partial {
		how = "at least " + how
		selection.DiedBy = time.Now()
	}
	return selection, c.confirm(ctx, "Delete "+how+" for good?")
}

func (c *console) showRemoved(verb string, selection admin.Selection, r admin.Removed, err error) error {
	if err != nil {
		return repeatable(err)
	}
	if r.Count+r.Stale == 0 && len(selection.IDs) > 0 {
		return notInDLQ(selection.IDs, r.Partial)
	}
	return c.show(r, func(s *sheet) {
		s.line("%s %s.", verb, count(r.Count, "job"))
		if r.Stale > 0 {
			s.line("Dropped %s whose job had been started again already.", count(r.Stale, "letter"))
		}
		if r.Partial {
			s.line("%s", unreadLetters)
		}
	})
}
