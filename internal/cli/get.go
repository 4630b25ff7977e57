package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/job"
)

// bodyWidth is how much of a reply people are shown; --json has it all.
const bodyWidth = 400

func getCommand() *cobra.Command {
	var c console
	return c.command(&cobra.Command{
		Use:   "get ID",
		Short: "Show a job's result, or why it is waiting or dead",
		Long:  "Show a job's result, or why it is waiting or dead. A job that has a key needs --key.",
		Example: `  sluice get --stack sluice invoice-42 --key tenant-7
  sluice get --server http://127.0.0.1:8080 invoice-42 --json`,
		Args: cobra.ExactArgs(1),
	}, func(ctx context.Context, args []string) error {
		result, err := c.Get(ctx, admin.Ref{Scope: c.flagScope(), ID: args[0]})
		if err != nil {
			return err
		}
		return c.show(json.RawMessage(result.JSON()), func(s *sheet) { s.result(result) })
	})
}

// result leaves out the fields that are empty.
func (s *sheet) result(r job.Result) {
	s.fields("Job", r.ID, "API", r.API, "Key", r.Key, "State", string(r.State), "Attempts", strconv.Itoa(r.Attempts))
	w := r.Waiting
	if w != nil {
		s.row("Waiting for", w.Reason)
		if !w.Until.IsZero() {
			s.row("Until at least", moment(w.Until, time.Now()))
		}
	}
	if r.Error != nil {
		s.row("Reason", r.Error.Code+": "+r.Error.Message)
	}
	s.reply(r)
	s.fields("Metadata", clip(string(r.Metadata), bodyWidth))
	if r.State == job.Dead {
		s.line("Once the cause is mended, 'sluice dlq redrive ID' tries it again.")
	}
}

func (s *sheet) reply(r job.Result) {
	body := clip(string(r.Body), bodyWidth)
	if len(r.BodyBase64) > 0 {
		body = fmt.Sprintf("%d bytes; see --json", len(r.BodyBase64))
	}
	if r.Status != 0 {
		s.fields("Status", strconv.Itoa(r.Status), "Body", body)
	}
}

// fields prints names and values in pairs, but for the values that are empty.
func (s *sheet) fields(pairs ...string) {
	for ; len(pairs) > 1; pairs = pairs[2:] {
		if pairs[1] != "" {
			s.row(pairs[0], pairs[1])
		}
	}
}
