package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/stack/deployed"
	"github.com/sluice/sluice/internal/text/plainjson"
)

// An adminCommand is what the commands that operate a server or a stack share: their
// common flags, the connection, and the choice between text and JSON.
type adminCommand struct {
	cmd *cobra.Command
	// operator is set while the command runs.
	operator admin.Operator
	// targetOptional lets the command run with no target, and so with no operator.
	targetOptional bool

	target targetFlags
	valkey string
	api    string
	key    string
	json   bool
	yes    bool
}

// bind adds the common flags to cmd, and has it call run once it is connected.
func (c *adminCommand) bind(cmd *cobra.Command, run func(ctx context.Context, args []string) error) {
	c.cmd = cmd
	c.target.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.valkey, "valkey", "", "`url` at which the stack's Valkey can be reached from here, if it has one")
	flags.StringVar(&c.api, "api", "", "only the API of this `name`")
	flags.StringVar(&c.key, "key", "", "only this `key`; '' is the jobs that have none")
	flags.BoolVar(&c.json, "json", false, "print JSON")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A script's unset variable must not widen a command to every API.
		if flags.Changed("api") && c.api == "" {
			return usageError(errors.New("--api is empty: name an API, or leave the flag out"))
		}
		disconnect, err := c.connect(cmd.Context())
		if err == nil {
			defer disconnect()
			err = run(cmd.Context(), args)
		}
		if errors.Is(err, admin.ErrInvalid) {
			return usageError(err)
		}
		return err
	}
}

// connect sets c.operator.
func (c *adminCommand) connect(ctx context.Context) (disconnect func(), err error) {
	switch {
	case c.target.stack != "":
		return c.connectToStack(ctx)
	case c.target.server != "":
		return c.connectToServer()
	case c.targetOptional:
		return func() {}, nil
	}
	return nil, usageError(errors.New(
		"say which Sluice this is for: --server URL for a 'sluice serve', or --stack NAME for a deployed stack"))
}

func (c *adminCommand) connectToServer() (disconnect func(), err error) {
	if isFunctionURL(c.target.server) {
		return nil, usageError(errors.New("a stack's Function URL only takes jobs: use --stack NAME"))
	}
	address := c.target.address()
	if _, ok := parseHTTPURL(address); !ok {
		return nil, usageError(errors.New("--server takes a URL such as http://127.0.0.1:8080"))
	}
	client := &http.Client{
		// A redirect would turn the request into a GET, or take the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	c.operator = &admin.Client{URL: address, Token: bearerToken(c.target.token), HTTP: client}
	return client.CloseIdleConnections, nil
}

func (c *adminCommand) connectToStack(ctx context.Context) (disconnect func(), err error) {
	awsConfig, err := loadAWS(ctx)
	if err != nil {
		return nil, usageError(err)
	}
	c.operator, disconnect, err = deployed.Open(ctx, awsConfig, c.target.stack, c.valkey)
	if errors.Is(err, deployed.ErrNotFound) {
		err = usageError(err)
	}
	return disconnect, err
}

// scope is what --api and --key name.
func (c *adminCommand) scope() admin.Scope {
	if c.cmd.Flags().Changed("key") {
		return admin.Scope{API: c.api, Key: &c.key}
	}
	return admin.Scope{API: c.api}
}

// scopeWithArgs is [adminCommand.scope] for a command whose argument may name the API.
func (c *adminCommand) scopeWithArgs(args []string) (admin.Scope, error) {
	scope := c.scope()
	for _, api := range args {
		contradictsFlag := scope.API != "" && scope.API != api
		if api == "" || contradictsFlag {
			err := fmt.Errorf("%q does not name the API: give one name, as the argument or with --api", api)
			return admin.Scope{}, usageError(err)
		}
		scope.API = api
	}
	return scope, nil
}

// print prints v as one line of JSON if --json is given, and otherwise calls asText.
func (c *adminCommand) print(v any, asText func(*printer)) error {
	out := c.cmd.OutOrStdout()
	if c.json {
		return plainjson.NewEncoder(out).Encode(v)
	}
	p := newPrinter(out)
	asText(p)
	return p.flush()
}

func (c *adminCommand) addYesFlag() {
	c.cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask first")
}

// confirm asks a question on standard error, and fails unless the answer is yes.
func (c *adminCommand) confirm(ctx context.Context, question string) error {
	fmt.Fprintf(c.cmd.ErrOrStderr(), "%s [y/N] ", blankControls(question))
	// A read cannot be cancelled, so it gets a goroutine that can be left behind.
	answers := make(chan string, 1)
	go func() {
		const maxAnswer = 100
		in := bufio.NewReader(io.LimitReader(c.cmd.InOrStdin(), maxAnswer))
		answer, _ := in.ReadString('\n') // no answer is a no
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()

	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed; answer yes, or pass --yes")
}

// withRerunHint adds to the error of a long command that running it again does the rest.
func withRerunHint(err error) error {
	if errors.Is(err, admin.ErrInvalid) {
		return err
	}
	return fmt.Errorf("%w\nsome of the work may be done; run the same command again for the rest", err)
}
