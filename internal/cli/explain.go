package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/textfile"
)

type explainFlags struct{ preset, config, api, now string }

func explainCommand() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain FILE",
		Short: "Show how Sluice reads an API's response",
		Long: `Read a response as 'curl -i' saves it (- for standard input), and print what
Sluice would make of it: the outcome (ok, throttled, retry or fail), the wait that
it asks for in seconds, before any floor, cap or jitter, and the reason.`,
		Example: `  curl -si https://api.github.com/user | sluice explain --preset github -
  sluice explain --api books response.txt    # by the rules in sluice.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return usageError(f.explain(cmd, args[0])) },
	}
	addPresetFlag(cmd, &f.preset)
	addConfigFlag(cmd, &f.config)
	cmd.Flags().StringVar(&f.api, "api", "", "use the rules of the API of this `name` in the configuration")
	cmd.Flags().StringVar(&f.now, "now", "", "the `time` at which the response came, as RFC 3339 (default now)")
	cmd.MarkFlagsMutuallyExclusive("preset", "api")
	cmd.MarkFlagsMutuallyExclusive("preset", "config")
	return cmd
}

func addPresetFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "preset", "", "a provider's `name`, such as xero, github or openai")
	_ = cmd.RegisterFlagCompletionFunc("preset", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return config.Presets(), cobra.ShellCompDirectiveNoFileComp
	})
}

func (f *explainFlags) explain(cmd *cobra.Command, path string) error {
	rules, err := f.rules(cmd)
	if err != nil {
		return err
	}
	now := time.Now()
	if f.now != "" {
		if now, err = time.Parse(time.RFC3339, f.now); err != nil {
			return fmt.Errorf("--now %q is not a time such as 2026-01-15T12:00:00Z", f.now)
		}
	}
	saved, err := readSmallFile(cmd.InOrStdin(), path)
	if err != nil {
		return err
	}
	if text, err := textfile.Decode(saved); err == nil {
		saved = text // otherwise the body is not text, and stays as it is
	}
	response, err := reply.ParseSaved(saved)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	verdict := rules.Read(response, now)
	explanation := struct {
		Outcome reply.Outcome `json:"outcome"`
		Wait    *float64      `json:"wait_s"`
		Reason  string        `json:"reason"`
	}{Outcome: verdict.Outcome, Reason: verdict.Reason}
	if verdict.HasWait {
		explanation.Wait = new(verdict.WaitSeconds())
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetEscapeHTML(false)
	return encoder.Encode(explanation)
}

func (f *explainFlags) rules(cmd *cobra.Command) (reply.Rules, error) {
	if f.api == "" && !cmd.Flags().Changed("config") {
		return config.PresetRules(f.preset)
	}
	c, err := loadConfig(f.config)
	if err != nil {
		return reply.Rules{}, err
	}
	api, err := c.Find(f.api)
	if err != nil {
		return reply.Rules{}, err
	}
	return api.Replies, nil
}

// readSmallFile reads one response or event, from standard input for "-".
func readSmallFile(stdin io.Reader, path string) ([]byte, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		stdin = file
	}
	data, err := io.ReadAll(io.LimitReader(stdin, job.MaxEncoded+1))
	if err == nil && len(data) > job.MaxEncoded {
		err = fmt.Errorf("%s is larger than %d MiB", path, job.MaxEncoded>>20)
	}
	return data, err
}
