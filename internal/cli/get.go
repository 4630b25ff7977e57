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
	var c adminCommand
	cmd := &cobra.Command{
		Use:   "get ID",
		Short: "Show a job's result, or why it is waiting or dead",
		Long:  "Show a job's result, or why it is waiting or dead. A job that has a key needs --key.",
		Example: `  sluice get --stack sluice invoice-42 --key tenant-7
  sluice get --server http://127.0.0.1:8080 invoice-42 --json`,
		Args: cobra.ExactArgs(1),
	}
	c.bind(cmd, func(ctx context.Context, args []string) error {
		result, err := c.operator.Get(ctx, admin.Ref{Scope: c.scope(), ID: args[0]})
		if err != nil {
			return err
		}
		return c.print(json.RawMessage(result.JSON()), func(p *printer) { printJob(p, result) })
	})
	return cmd
}

func printJob(p *printer, result job.Result) {
	p.field("Job", result.ID)
	p.field("API", result.API)
	p.field("Key", result.Key)
	p.field("State", string(result.State))
	p.field("Attempts", strconv.Itoa(result.Attempts))
	if result.Waiting != nil {
		p.row("Waiting for", result.Waiting.Reason)
		if !result.Waiting.Until.IsZero() {
			p.row("Until at least", formatTime(result.Waiting.Until, time.Now()))
		}
	}
	if result.Error != nil {
		p.row("Reason", result.Error.Code+": "+result.Error.Message)
	}
	printReply(p, result)
	p.field("Metadata", truncate(string(result.Metadata), bodyWidth))
	if result.State == job.Dead {
		p.linef("Once the cause is mended, 'sluice dlq redrive ID' tries it again.")
	}
}

// printReply prints the API's reply to a job, if there was one.
func printReply(p *printer, result job.Result) {
	if result.Status == 0 {
		return
	}
	body := truncate(string(result.Body), bodyWidth)
	if len(result.BodyBase64) > 0 {
		body = fmt.Sprintf("%d bytes; see --json", len(result.BodyBase64))
	}
	p.field("Status", strconv.Itoa(result.Status))
	p.field("Body", body)
}
