// Smoke checks a deployment from outside, with the sluice command's own steps.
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

// patience bounds the whole check: a wait for the pump, and a busy API.
const patience = 10 * time.Minute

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
	delay          time.Duration
}

func (s *smoke) run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, step := range []struct {
		shows string
		calls bool
		check func(context.Context) error
	}{
		{"the status can be read", false, s.status},
		{"the producer accepts a job, and it can be cancelled", false, s.cancelled},
		{"the consumer sends an expired job to the DLQ", false, s.expired},
		{"the consumer calls the API", true, func(ctx context.Context) error { return s.called(ctx, time.Time{}) }},
		{"the pump brings back a parked job", true, func(ctx context.Context) error { return s.called(ctx, time.Now().Add(s.delay)) }},
	} {
		if step.calls && s.path == "" {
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

func (s *smoke) status(ctx context.Context) error {
	_, err := s.sluice(ctx, nil, "status")
	return err
}

func (s *smoke) cancelled(ctx context.Context) error {
	j := s.newJob()
	j.NotBefore = time.Now().Add(24 * time.Hour)
	if _, err := s.sluice(ctx, j, "send", "-"); err != nil {
		return err
	}
	if _, err := s.sluice(ctx, nil, s.about("cancel", j.ID)...); err != nil {
		return err
	}
	out, err := s.sluice(ctx, nil, s.about("get", j.ID, "--json")...)
	return expect(job.Cancelled, out, err)
}

func (s *smoke) expired(ctx context.Context) error {
	j := s.newJob()
	j.ExpiresAt = time.Now().Add(-time.Minute)
	out, err := s.sluice(ctx, j, "send", "--wait", "-")
	if err := expect(job.Dead, out, err); err != nil {
		return err
	}
	// The job is recorded as dead a moment before its message reaches the DLQ.
	for {
		_, err = s.sluice(ctx, nil, s.about("dlq", "show", j.ID)...)
		if err == nil {
			_, err = s.sluice(ctx, nil, s.about("dlq", "purge", "--yes", j.ID)...)
			return err
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return err
		}
	}
}

func (s *smoke) called(ctx context.Context, notBefore time.Time) error {
	j := s.newJob()
	j.Path = s.path
	j.NotBefore = notBefore
	out, err := s.sluice(ctx, j, "send", "--wait", "-")
	return expect(job.Succeeded, out, err)
}

// newJob returns a job that goes ahead of any backlog and is announced nowhere.
func (s *smoke) newJob() *job.Job {
	return &job.Job{API: s.api, Key: s.key, ID: "smoke-" + rand.Text(), Method: "GET", Path: "/", Urgent: true, Notify: []string{}}
}

// about adds the flags that name the API and key.
func (s *smoke) about(args ...string) []string {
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

// expect checks the state of the result that a command printed.
func expect(want job.State, out string, err error) error {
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
