package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/text/textfile"
)

type explainFlags struct{ preset, config, api, now, method string }

func explainCommand() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain FILE",
		Short: "Show how Sluice reads an API's response",
		Long: `Read a response as 'curl -i' saves it (- for standard input), and print what
Sluice would make of it: the outcome (ok, throttled, retry or fail), the effect at
the API (done, not_done or unknown), whose fault a failure is, the wait that it
asks for in seconds, before any floor, cap or jitter, and the reason.

Without --method the call is taken for a write, and a redirect for a GET's.`,
		Example: `  curl -si https://api.github.com/user | sluice explain --preset github -
  sluice explain --api books response.txt    # by the rules in sluice.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return usageError(f.explain(cmd, args[0])) },
	}
	addPresetFlag(cmd, &f.preset)
	addConfigFlag(cmd, &f.config)
	cmd.Flags().StringVar(&f.api, "api", "", "use the rules of the API of this `name` in the configuration")
	cmd.Flags().StringVar(&f.now, "now", "", "the `time` at which the response came, as RFC 3339 (default now)")
	cmd.Flags().StringVar(&f.method, "method", "", "the `method` of the call, such as POST")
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
	api, err := f.findAPI(cmd)
	if err != nil {
		return err
	}
	method := strings.ToUpper(f.method)
	if method != "" && !slices.Contains(config.RuleMethods, method) {
		return fmt.Errorf("--method %q is not one of %s", f.method, strings.Join(config.RuleMethods, ", "))
	}
	now := time.Now()
	if f.now != "" {
		now, err = time.Parse(time.RFC3339, f.now)
		if err != nil {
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
	response.Request.Method = method
	if reply.IsRedirect(response.Status) {
		response.Request.Method = cmp.Or(response.Request.Method, http.MethodGet)
		response.MayFollow = mayLeadUnder(api.URL, response.Header.Get("Location"))
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetEscapeHTML(false)
	return encoder.Encode(explanationOf(api.Replies.Read(response, now)))
}

type explanation struct {
	Outcome reply.Outcome `json:"outcome"`
	Wait    *float64      `json:"wait_s"`
	Reason  string        `json:"reason"`
	Effect  string        `json:"effect"`
	Fault   string        `json:"fault,omitempty"`
}

func explanationOf(v reply.Verdict) explanation {
	e := explanation{Outcome: v.Outcome, Effect: v.Effect.String(), Reason: v.Reason}
	if v.Outcome == reply.Retry || v.Outcome == reply.Fail {
		e.Fault = v.Fault.String()
	}
	if v.HasWait || v.JobWait > 0 {
		e.Wait = new(max(v.WaitSeconds(), v.JobWait.Seconds()))
	}
	return e
}

// mayLeadUnder reports whether a redirect can be one to a place under base,
// which is nil if it is not known. A saved response does not say what was asked
// for, so a relative path gets the benefit of the doubt.
func mayLeadUnder(base *url.URL, location string) bool {
	target, err := url.Parse(location)
	switch {
	case location == "" || err != nil || target.User != nil:
		return false
	case base == nil, target.Host == "" && !strings.HasPrefix(target.Path, "/"):
		return true
	}
	return job.Under(base, base.ResolveReference(target))
}

func (f *explainFlags) findAPI(cmd *cobra.Command) (*config.API, error) {
	if f.api == "" && !cmd.Flags().Changed("config") {
		return config.PresetAPI(f.preset)
	}
	c, err := loadConfig(f.config)
	if err != nil {
		return nil, err
	}
	return c.Find(f.api)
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
