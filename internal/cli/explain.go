package cli

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
	"github.com/sluice/sluice/internal/text/plainjson"
	"github.com/sluice/sluice/internal/text/textfile"
)

type explainFlags struct {
	preset string
	config string
	api    string
	now    string
	method string
}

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
	// If this fails the body is not text, and it stays as it is.
	text, err := textfile.Decode(saved)
	if err == nil {
		saved = text
	}
	response, err := reply.ParseSaved(saved)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	response.Request.Method = method
	if reply.IsRedirect(response.Status) {
		response.Request.Method = cmp.Or(method, http.MethodGet)
		response.MayFollow = mayRedirectUnder(api.URL, response.Header.Get("Location"))
	}

	verdict := api.Replies.Read(response, now)
	return plainjson.NewEncoder(cmd.OutOrStdout()).Encode(explanationOf(verdict))
}

// An explanation is what the command prints.
type explanation struct {
	Outcome reply.Outcome `json:"outcome"`
	Wait    *float64      `json:"wait_s"`
	Reason  string        `json:"reason"`
	Effect  string        `json:"effect"`
	Fault   string        `json:"fault,omitempty"`
}

func explanationOf(verdict reply.Verdict) explanation {
	e := explanation{Outcome: verdict.Outcome, Effect: verdict.Effect.String(), Reason: verdict.Reason}
	if verdict.Outcome == reply.Retry || verdict.Outcome == reply.Fail {
		e.Fault = verdict.Fault.String()
	}
	if verdict.HasWait || verdict.JobWait > 0 {
		e.Wait = new(max(verdict.WaitSeconds(), verdict.JobWait.Seconds()))
	}
	return e
}

// mayRedirectUnder reports whether location could be a place under base, which is nil
// if it is not known. A saved response does not say which URL was requested, so a
// relative path is assumed to stay under base.
func mayRedirectUnder(base *url.URL, location string) bool {
	target, err := url.Parse(location)
	if location == "" || err != nil || target.User != nil {
		return false
	}
	relative := target.Host == "" && !strings.HasPrefix(target.Path, "/")
	if base == nil || relative {
		return true
	}
	return job.Under(base, base.ResolveReference(target))
}

// findAPI returns the API whose rules read the response: a configured one if --api or
// --config is given, and otherwise the preset's or the default.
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
