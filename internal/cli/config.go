package cli

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
)

const defaultConfig = "sluice.yaml"

func addConfigFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVarP(path, "config", "c", defaultConfig, "configuration `file`")
	_ = cmd.MarkFlagFilename("config", "yaml", "yml") // fails only for an unknown flag
}

func loadConfig(path string) (*config.Config, error) {
	c, err := config.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("there is no %s: write one with 'sluice init', or name one with --config", path)
	}
	return c, usageError(err)
}

func addPresetFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "preset", "", "a provider's `name`, such as xero, github or openai")
	complete := func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return config.Presets(), cobra.ShellCompDirectiveNoFileComp
	}
	_ = cmd.RegisterFlagCompletionFunc("preset", complete) // fails only for an unknown flag
}
