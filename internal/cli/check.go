package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/inbound/rules"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/permit/control"
	"github.com/sluice/sluice/internal/stack/intake"
	"github.com/sluice/sluice/internal/text/textfile"
)

type checkFlags struct {
	config string
	rules  string
	event  string
	file   fileFlags
}

func checkCommand() *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check the configuration, rules or a job file, and send nothing",
		Long: `Check the configuration with the loader that production uses, and the jobs in
FILE if one is named. With only --rules, no configuration is needed.

Exit status: 0 if all is well, 2 if not.`,
		Example: `  sluice check
  sluice check jobs.jsonl
  sluice check --event order.json    # print the jobs that an event would make
  sluice check --rules rules/`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return usageError(f.check(cmd, args)) },
	}
	addConfigFlag(cmd, &f.config)
	cmd.Flags().StringVar(&f.rules, "rules", "", "`path` of a file or folder of inbound rules, in Envoy's format")
	cmd.Flags().StringVar(&f.event, "event", "", "print the jobs that the event in this `file` would make, one a line")
	f.file.add(cmd)
	return cmd
}

func (f *checkFlags) check(cmd *cobra.Command, files []string) error {
	out := cmd.OutOrStdout()
	if f.event != "" {
		out = cmd.ErrOrStderr() // standard output is for the jobs
	}
	if f.rules == "" {
		return f.checkConfigAndJobs(cmd, out, files)
	}

	rulesErr := checkRules(out, f.rules)
	onlyRules := !cmd.Flags().Changed("config") && len(files) == 0 && f.event == ""
	if onlyRules {
		return rulesErr
	}
	return errors.Join(rulesErr, f.checkConfigAndJobs(cmd, out, files))
}

// checkConfigAndJobs checks the configuration, and then the files and the event against it.
func (f *checkFlags) checkConfigAndJobs(cmd *cobra.Command, out io.Writer, files []string) error {
	c, err := loadConfig(f.config)
	if err != nil {
		return err
	}
	describeConfig(out, f.config, c)
	for _, warning := range c.Warnings {
		fmt.Fprintf(cmd.ErrOrStderr(), "sluice: warning: %s: %s\n", f.config, warning)
	}

	admit := func(j *job.Job) error {
		_, err := c.Admit(j)
		return err
	}
	f.file.ContentType = c.ContentType
	for _, path := range files {
		file, err := f.file.readContext(cmd.Context(), cmd.InOrStdin(), path, admit)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s is valid: %s\n", file.name, count(file.total, "job"))
		file.Close()
	}

	if f.event != "" {
		return checkEvent(cmd, c, f.event)
	}
	return nil
}

// checkEvent prints the jobs that an event would make, even if it fails to make others.
func checkEvent(cmd *cobra.Command, c *config.Config, path string) error {
	event, err := readSmallFile(cmd.InOrStdin(), path)
	if err != nil {
		return err
	}
	event, err = textfile.Decode(event)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	jobs, err := intake.Jobs(c, event)
	for i := range jobs {
		fmt.Fprintf(cmd.OutOrStdout(), "%s\n", jobs[i].AppendJSON(nil))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func checkRules(out io.Writer, path string) error {
	ruleSet, err := rules.Load(path)
	if err != nil {
		return err
	}
	domainCount, ruleCount := ruleSet.Size()
	fmt.Fprintf(out, "%s is valid: %s in %s\n", path, count(ruleCount, "rule"), count(domainCount, "domain"))
	return nil
}

// describeConfig shows the limits as they were understood.
func describeConfig(out io.Writer, path string, c *config.Config) {
	fmt.Fprintf(out, "%s is valid\n", path)
	for _, name := range slices.Sorted(maps.Keys(c.APIs)) {
		api := c.APIs[name]
		var parts []string
		perKey := control.Terms{Limits: api.PerKey.Limits, Concurrency: api.PerKey.Concurrency}.String()
		if perKey != "" {
			parts = append(parts, perKey+" for each key")
		}
		if len(api.Shared) > 0 {
			parts = append(parts, control.Terms{Limits: api.Shared}.String()+" for all keys together")
		}
		if len(api.Keys) > 0 {
			parts = append(parts, "other limits for "+count(len(api.Keys), "named key"))
		}
		fmt.Fprintf(out, "  %s: %s\n", name, strings.Join(parts, "; "))
	}
}
