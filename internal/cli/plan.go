package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
)

func planCommand() *cobra.Command {
	c := console{standsAlone: true}
	var w admin.Workload
	var configPath string
	var latency time.Duration
	cmd := c.command(&cobra.Command{
		Use:   "plan --jobs N",
		Short: "Say when a backlog would finish, which limit binds, and the AWS cost",
		Long: `Work out when N jobs would finish, which limit binds, and what they would cost
on AWS at list prices. By itself it reads sluice.yaml and starts with the whole
quota. With --stack or --server it starts from what is spent and waiting there.
It sends nothing.`,
		Example: `  sluice plan --jobs 9000
  sluice plan --jobs 200000 --keys 50 --latency 2s
  sluice plan --jobs 20000 --api llm --cost tokens=1000
  sluice plan --jobs 9000 --stack sluice --key tenant-7`,
		Args: cobra.NoArgs,
	}, func(ctx context.Context, _ []string) error {
		w.Scope = c.flagScope()
		w.Latency = latency.Seconds()
		plan, err := c.plan(ctx, configPath, w)
		if err != nil {
			return err
		}
		return c.show(plan, func(s *sheet) { s.plan(plan) })
	})
	addConfigFlag(cmd, &configPath)
	flags := cmd.Flags()
	flags.IntVar(&w.Jobs, "jobs", 0, "`number` of jobs")
	flags.IntVar(&w.Keys, "keys", 1, "`number` of keys that share them evenly")
	flags.DurationVar(&latency, "latency", 0, "how long a call takes (default as last measured, or 300ms)")
	flags.StringToInt64Var(&w.Cost, "cost", nil, "what each job costs, as `name=amount`, for limits that count a cost")
	flags.StringVar(&w.Method, "method", "GET", "the jobs' `method`, for limits with a match")
	flags.StringVar(&w.Path, "path", "/", "the jobs' `path`, for limits with a match")
	_ = cmd.MarkFlagRequired("jobs") // fails only for an unknown flag
	cmd.MarkFlagsMutuallyExclusive("config", "stack")
	cmd.MarkFlagsMutuallyExclusive("config", "server")
	return cmd
}

func (c *console) plan(ctx context.Context, configPath string, w admin.Workload) (admin.Plan, error) {
	if c.Operator != nil {
		return c.Plan(ctx, w)
	}
	config, err := loadConfig(configPath)
	if err != nil {
		return admin.Plan{}, err
	}
	return admin.PlanAfresh(ctx, config, w)
}

func (s *sheet) plan(p admin.Plan) {
	jobs := fmt.Sprintf("%d to %s, of %s each", p.Jobs, p.API, time.Duration(p.Latency*float64(time.Second)).Round(time.Millisecond))
	if p.Ahead > 0 {
		jobs += fmt.Sprintf(", behind %d that wait already", p.Ahead)
	}
	s.fields("Jobs", jobs, "Finish", moment(p.Finish, p.At), "Bound by", p.Binding, "AWS cost", "about "+dollars(p.Cost)+", at us-east-1 list prices and without the free tier")
	s.line("")
	s.row("ITEM", "EACH JOB", "$ A MILLION", "COST")
	for _, item := range p.Items {
		s.row(item.Name, fmt.Sprintf("%.3g", item.PerJob), strings.TrimRight(strings.TrimRight(fmt.Sprintf("%.3f", item.Price*1e6), "0"), "."), dollars(item.Cost))
	}
	s.line("")
	s.notes(p.Notes)
}

func dollars(amount float64) string {
	if amount < 0.1 {
		return fmt.Sprintf("$%.4f", amount)
	}
	return fmt.Sprintf("$%.2f", amount)
}
