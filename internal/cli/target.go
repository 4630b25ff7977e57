package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/stack/deployed"
)

// targetFlags name the Sluice that a command is for.
type targetFlags struct{ server, token, stack string }

func (f *targetFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.stack, "stack", "", "`name` of a deployed stack")
	flags.StringVar(&f.server, "server", "", "`URL` of a 'sluice serve'")
	flags.StringVar(&f.token, "token", "", "the server's bearer `token` (default $SLUICE_TOKEN)")
	cmd.MarkFlagsMutuallyExclusive("stack", "server")
	cmd.MarkFlagsMutuallyExclusive("stack", "token")
}

// address is the server's URL. A bare HOST:PORT, as --listen takes it, will do.
func (f *targetFlags) address() string {
	if f.server != "" && !strings.Contains(f.server, "://") {
		return "http://" + f.server
	}
	return f.server
}

func tokenOr(flag string) string { return strings.TrimSpace(cmp.Or(flag, os.Getenv("SLUICE_TOKEN"))) }

// A console is one run of an operator's command.
type console struct {
	admin.Operator
	cmd *cobra.Command
	// standsAlone says that the command can do without an Operator.
	standsAlone bool

	target           targetFlags
	valkey, api, key string
	json, yes        bool
}

// command completes cmd with the flags that all such commands have, and has it
// call run once the target is found.
func (c *console) command(cmd *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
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
	return cmd
}

func (c *console) connect(ctx context.Context) (disconnect func(), err error) {
	switch {
	case c.target.stack != "":
		return c.connectToStack(ctx)
	case c.target.server == "" && c.standsAlone:
		return func() {}, nil
	case c.target.server == "":
		return nil, usageError(errors.New("say which Sluice this is for: --server URL for a 'sluice serve', or --stack NAME for a deployed stack"))
	case strings.Contains(c.target.server, ".lambda-url."):
		return nil, usageError(errors.New("a stack's Function URL only takes jobs: use --stack NAME"))
	}
	if u, err := url.Parse(c.target.address()); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, usageError(errors.New("--server takes a URL such as http://127.0.0.1:8080"))
	}
	// A redirect would turn the request into a GET, or take the token elsewhere.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	c.Operator = &admin.Client{URL: c.target.address(), Token: tokenOr(c.target.token), HTTP: client}
	return client.CloseIdleConnections, nil
}

func (c *console) connectToStack(ctx context.Context) (disconnect func(), err error) {
	cloud, err := loadAWS(ctx)
	if err != nil {
		return nil, usageError(err)
	}
	c.Operator, disconnect, err = deployed.Open(ctx, cloud, c.target.stack, c.valkey)
	if errors.Is(err, deployed.ErrNotFound) {
		err = usageError(err)
	}
	return disconnect, err
}

// scope is what --api and --key name. The API may come as an argument instead.
func (c *console) scope(args ...string) (admin.Scope, error) {
	s := c.flagScope()
	for _, api := range args {
		if api == "" || (s.API != "" && s.API != api) {
			return s, usageError(fmt.Errorf("%q does not name the API: give one name, as the argument or with --api", api))
		}
		s.API = api
	}
	return s, nil
}

func (c *console) flagScope() admin.Scope {
	if c.cmd.Flags().Changed("key") {
		return admin.Scope{API: c.api, Key: &c.key}
	}
	return admin.Scope{API: c.api}
}
