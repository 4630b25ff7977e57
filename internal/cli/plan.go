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
	c := adminCommand{targetOptional: true}
	var workload admin.Workload
	var configPath string
	var latency time.Duration
	cmd := &cobra.Command{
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
	}
	c.bind(cmd, func(ctx context.Context, _ []string) error {
		workload.Scope = c.scope()
		workload.Latency = latency.Seconds()
		plan, err := c.plan(ctx, configPath, workload)
		if err != nil {
			return err
		}
		return c.print(plan, func(p *printer) { printPlan(p, plan) })
	})
	addConfigFlag(cmd, &configPath)
	flags := cmd.Flags()
	flags.IntVar(&workload.Jobs, "jobs", 0, "`number` of jobs")
	flags.IntVar(&workload.Keys, "keys", 1, "`number` of keys that share them evenly")
	flags.DurationVar(&latency, "latency", 0, "how long a call takes (default as last measured, or 300ms)")
	flags.StringToInt64Var(&workload.Cost, "cost", nil,
		"what each job costs, as `name=amount`, for limits that count a cost")
	flags.StringVar(&workload.Method, "method", "GET", "the jobs' `method`, for limits with a match")
	flags.StringVar(&workload.Path, "path", "/", "the jobs' `path`, for limits with a match")
	_ = cmd.MarkFlagRequired("jobs") // fails only for an unknown flag
	cmd.MarkFlagsMutuallyExclusive("config", "stack")
	cmd.MarkFlagsMutuallyExclusive("config", "server")
	return cmd
}

// plan starts from the target's state or, if there is no target, from the configuration alone.
func (c *adminCommand) plan(ctx context.Context, configPath string, workload admin.Workload) (admin.Plan, error) {
	if c.operator != nil {
		return c.operator.Plan(ctx, workload)
	}
	config, err := loadConfig(configPath)
	if err != nil {
		return admin.Plan{}, err
	}
	return admin.PlanFromConfig(ctx, config, workload)
}

func printPlan(p *printer, plan admin.Plan) {
	latency := time.Duration(plan.Latency * float64(time.Second)).Round(time.Millisecond)
	jobs := fmt.Sprintf("%d to %s, of %s each", plan.Jobs, plan.API, latency)
	if plan.Ahead > 0 {
		jobs += fmt.Sprintf(", behind %d that wait already", plan.Ahead)
	}
	p.field("Jobs", jobs)
	p.field("Finish", formatTime(plan.Finish, plan.At))
	p.field("Bound by", plan.Binding)
	p.field("AWS cost", "about "+dollars(plan.Cost)+", at us-east-1 list prices and without the free tier")

	p.linef("")
	p.row("ITEM", "EACH JOB", "$ A MILLION", "COST")
	for _, item := range plan.Items {
		p.row(item.Name, fmt.Sprintf("%.3g", item.PerJob), pricePerMillion(item.Price), dollars(item.Cost))
	}
	p.linef("")
	p.lines(plan.Notes)
}

// pricePerMillion gives up to three decimals, with no zeros at their end.
func pricePerMillion(price float64) string {
	text := fmt.Sprintf("%.3f", price*1e6)
	text = strings.TrimRight(text, "0")
	return strings.TrimRight(text, ".")
}

func dollars(amount float64) string {
	if amount < 0.1 {
		return fmt.Sprintf("$%.4f", amount)
	}
	return fmt.Sprintf("$%.2f", amount)
}
