// Smoke checks a deployment from outside, by running the sluice command against it.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
)

// timeout bounds the whole check. It allows for a wait for the pump, and a busy API.
const timeout = 10 * time.Minute

func main() {
	// Further off than the horizon, a job is parked, and only the pump brings it back.
	s := smoke{delay: engine.InLambda.Horizon + 20*time.Second}
	stack := flag.String("stack", "", "name of the deployed stack")
	flag.StringVar(&s.api, "api", "", "the API to use, where there are several")
	flag.StringVar(&s.key, "key", "", "the key to use, where the API needs one")
	flag.StringVar(&s.path, "path", "", "a path that answers GET with success; without it the API is not called")
	flag.Parse()
	if *stack == "" {
		fmt.Fprintln(os.Stderr, "usage: make smoke STACK=name [GET=/path] [API=name] [KEY=key]")
		os.Exit(2)
	}
	s.target = []string{"--stack", *stack}
	if err := s.run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "smoke:", err)
		os.Exit(1)
	}
}

type smoke struct {
	// target is the flags that name the deployment.
	target         []string
	api, key, path string
	// delay is how far off a job must be for it to be parked.
	delay time.Duration
}

type step struct {
	// shows is what the step shows to be true, if it passes.
	shows    string
	callsAPI bool
	check    func(context.Context) error
}

func (s *smoke) run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	steps := []step{
		{shows: "the status can be read", check: s.checkStatus},
		{shows: "the producer accepts a job, and it can be cancelled", check: s.checkCancel},
		{shows: "the consumer sends an expired job to the DLQ", check: s.checkDLQ},
		{shows: "the consumer calls the API", callsAPI: true, check: s.checkCall},
		{shows: "the pump brings back a parked job", callsAPI: true, check: s.checkPump},
	}
	for _, step := range steps {
		if step.callsAPI && s.path == "" {
			fmt.Fprintf(out, "not checked, since no GET=/path is given: %s\n", step.shows)
			continue
		}
		if err := step.check(ctx); err != nil {
			return fmt.Errorf("could not show that %s: %w", step.shows, err)
		}
		fmt.Fprintln(out, "ok:", step.shows)
	}
	return nil
}

func (s *smoke) checkStatus(ctx context.Context) error {
	_, err := s.sluice(ctx, nil, "status")
	return err
}

func (s *smoke) checkCancel(ctx context.Context) error {
	j := s.newJob()
	j.NotBefore = time.Now().Add(24 * time.Hour)
	if _, err := s.sluice(ctx, j, "send", "-"); err != nil {
		return err
	}
	if _, err := s.sluice(ctx, nil, s.withScope("cancel", j.ID)...); err != nil {
		return err
	}
	out, err := s.sluice(ctx, nil, s.withScope("get", j.ID, "--json")...)
	return expectState(job.Cancelled, out, err)
}

func (s *smoke) checkDLQ(ctx context.Context) error {
	j := s.newJob()
	j.ExpiresAt = time.Now().Add(-time.Minute)
	out, err := s.sluice(ctx, j, "send", "--wait", "-")
	if err := expectState(job.Dead, out, err); err != nil {
		return err
	}
	// The job is recorded as dead a moment before its message reaches the DLQ.
	for {
		_, err = s.sluice(ctx, nil, s.withScope("dlq", "show", j.ID)...)
		if err == nil {
			_, err = s.sluice(ctx, nil, s.withScope("dlq", "purge", "--yes", j.ID)...)
			return err
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return err
		}
	}
}

func (s *smoke) checkCall(ctx context.Context) error {
	return s.callAPI(ctx, time.Time{})
}

func (s *smoke) checkPump(ctx context.Context) error {
	return s.callAPI(ctx, time.Now().Add(s.delay))
}

func (s *smoke) callAPI(ctx context.Context, notBefore time.Time) error {
	j := s.newJob()
	j.Path = s.path
	j.NotBefore = notBefore
	out, err := s.sluice(ctx, j, "send", "--wait", "-")
	return expectState(job.Succeeded, out, err)
}

// newJob returns a job that goes ahead of any backlog and is announced nowhere.
func (s *smoke) newJob() *job.Job {
	return &job.Job{
		API:    s.api,
		Key:    s.key,
		ID:     "smoke-" + rand.Text(),
		Method: "GET",
		Path:   "/",
		Urgent: true,
		Notify: []string{},
	}
}

// withScope adds the flags that name the API and key.
func (s *smoke) withScope(args ...string) []string {
	if s.api != "" {
		args = append(args, "--api", s.api)
	}
	return append(args, "--key", s.key)
}

// sluice runs the command on the deployment, with j as its standard input.
func (s *smoke) sluice(ctx context.Context, j *job.Job, args ...string) (string, error) {
	var in string
	if j != nil {
		in = string(j.AppendJSON(nil))
	}
	var out, errOut strings.Builder
	code := cli.Main(ctx, append(args, s.target...), strings.NewReader(in), &out, &errOut)
	if code != 0 {
		return out.String(), fmt.Errorf("sluice %s: %s", args[0], strings.TrimSpace(errOut.String()))
	}
	return out.String(), nil
}

// expectState checks the state of the result that a command printed. The command's
// error counts only if it printed none, since a dead job makes it fail too.
func expectState(want job.State, out string, err error) error {
	var result job.Result
	parseErr := json.Unmarshal([]byte(out), &result)
	if parseErr != nil && err != nil {
		return err
	}
	if result.State != want {
		return fmt.Errorf("the job should be %s: %s", want, strings.TrimSpace(out))
	}
	return nil
}
