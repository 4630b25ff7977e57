// Package cli is the sluice command: its flags, its output and its exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/text/terminal"
)

// Exit codes.
const (
	exitFailed      = 1 // some jobs are dead, or the command could not finish
	exitUsage       = 2 // bad input or configuration, and nothing was sent
	exitInterrupted = 130
)

// Version is set by the release build. Otherwise the module's version is shown.
var Version string

// Main runs the command and returns its exit code.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	// Every command prints through these two, so none has to escape its own text.
	stdout = terminal.NewWriter(interruptible(ctx, stdout))
	stderr = terminal.NewWriter(interruptible(ctx, stderr))

	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	addCompletion(root)
	// Until a command starts, any error is about its name, flags or arguments.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "sluice:", err)
	if !started {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	if ctx.Err() != nil {
		return exitInterrupted
	}
	return exitFailed
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sluice",
		Short: "Call rate-limited APIs as fast as their limits allow, and never faster",
		Example: `  sluice demo              # see it work, with nothing to set up
  sluice init              # write sluice.yaml
  sluice run jobs.jsonl    # make the calls in a file`,
		Version:       version(),
		SilenceErrors: true, SilenceUsage: true,
	}
	for _, g := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Make calls:", []*cobra.Command{demoCommand(), runCommand(), sendCommand(), serveCommand()}},
		{"Operate:", []*cobra.Command{statusCommand(), getCommand(), cancelCommand(), pauseCommand(), resumeCommand(), limitCommand(), dlqCommand(), planCommand()}},
		{"Set up:", []*cobra.Command{initCommand(), checkCommand(), explainCommand(), localCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: g.title, Title: g.title})
		for _, cmd := range g.commands {
			cmd.GroupID = g.title
			root.AddCommand(cmd)
		}
	}
	return root
}

// parent makes cmd the parent of others.
func parent(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	needsOneOf(cmd, children)
	return cmd
}

// needsOneOf makes a misspelled child an error, where cobra would print help and succeed.
func needsOneOf(cmd *cobra.Command, children []*cobra.Command) {
	var names []string
	for _, child := range children {
		names = append(names, child.Name())
	}
	cmd.FParseErrWhitelist.UnknownFlags = true
	cmd.Args = func(*cobra.Command, []string) error {
		return fmt.Errorf("%s needs one of %s", cmd.Name(), strings.Join(names, ", "))
	}
	cmd.Run = func(*cobra.Command, []string) {} // so that Args is asked
}

// addCompletion adds cobra's command, which writes to the output that root has by now.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			needsOneOf(cmd, cmd.Commands())
		}
	}
}

func version() string {
	info, ok := debug.ReadBuildInfo()
	if ok && Version == "" && info.Main.Version != "" {
		return info.Main.Version
	}
	return Version
}

// An exitError chooses the exit code.
type exitError struct {
	code int
	error
}

func (e *exitError) Unwrap() error { return e.error }

// usageError marks err, unless it is nil, as bad input or configuration.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return &exitError{exitUsage, err}
}

// count gives "1 job" or "2 jobs".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
