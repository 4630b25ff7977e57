package cli

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

// targetFlags name the server or the stack that a command is for.
type targetFlags struct {
	server string
	token  string
	stack  string
}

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

// isFunctionURL reports whether address is a Lambda Function URL, as a stack's is.
func isFunctionURL(address string) bool {
	return strings.Contains(address, ".lambda-url.")
}

// bearerToken returns the value of a --token flag, or else that of $SLUICE_TOKEN.
func bearerToken(flag string) string {
	return strings.TrimSpace(cmp.Or(flag, os.Getenv("SLUICE_TOKEN")))
}
