package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	_ "github.com/sluice/sluice" // gives package scaffold the source
	"github.com/sluice/sluice/internal/cli/scaffold"
	"github.com/sluice/sluice/internal/config"
)

const destinationFile = "api-destination.yaml"

type initFlags struct {
	config      string
	preset      string
	api         string
	sam         bool
	destination bool
	force       bool
}

func initCommand() *cobra.Command {
	var f initFlags
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a sluice.yaml to start from, or a stack to deploy",
		Long: `Write a sluice.yaml to start from.

With --sam, write a SAM project beside it: template.yaml, samconfig.toml, a
Makefile and the functions' source. After upgrading sluice, add --force to renew
them; sluice.yaml and samconfig.toml stay as they are.

With --api-destination, write ` + destinationFile + `: a template that calls one API
through EventBridge alone, without Sluice. It lists the limits that it cannot keep.`,
		Example: `  sluice init
  sluice init --preset xero
  sluice init --sam && sam build && sam deploy --guided
  sluice init --api-destination --api books`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case f.sam:
				return f.writeProject(cmd)
			case f.destination:
				return f.writeDestination(cmd)
			}
			return f.writeConfig(cmd, "Edit it, then:\n  sluice check\n  echo '{\"path\": \"/\"}' | sluice run -")
		},
	}
	addConfigFlag(cmd, &f.config)
	addPresetFlag(cmd, &f.preset)
	cmd.Flags().BoolVar(&f.sam, "sam", false, "write a SAM project that deploys the configuration")
	cmd.Flags().BoolVar(&f.destination, "api-destination", false, "write an EventBridge API destination template instead")
	cmd.Flags().StringVar(&f.api, "api", "", "the API's `name`, for --api-destination where there are several")
	cmd.Flags().BoolVar(&f.force, "force", false, "overwrite what is there")
	cmd.MarkFlagsMutuallyExclusive("sam", "api-destination")
	return cmd
}

// writeConfig writes a starter configuration, and tells the user the next steps.
func (f *initFlags) writeConfig(cmd *cobra.Command, nextSteps string) error {
	text, err := config.Starter(f.preset)
	if err != nil {
		return usageError(err)
	}
	if err := f.refuseOverwrite(f.config); err != nil {
		return err
	}
	if err := writeFile(f.config, text); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s. %s\n", f.config, nextSteps)
	return nil
}

// loadOrWriteConfig loads the configuration, writing a starter first if there is none.
func (f *initFlags) loadOrWriteConfig(cmd *cobra.Command) (*config.Config, error) {
	if !exists(f.config) {
		if err := f.writeConfig(cmd, "Edit it before you deploy."); err != nil {
			return nil, err
		}
	} else if f.preset != "" {
		err := fmt.Errorf("%s is there already, so --preset has nothing to write: name the preset in that file", f.config)
		return nil, usageError(err)
	}
	return loadConfig(f.config)
}

func (f *initFlags) writeProject(cmd *cobra.Command) error {
	dir := filepath.Dir(f.config)
	if filepath.Base(f.config) != defaultConfig {
		return usageError(fmt.Errorf("a stack's configuration is named %s: rename %s", defaultConfig, f.config))
	}
	source := filepath.Join(dir, scaffold.SourceFolder)
	if err := f.refuseOverwrite(filepath.Join(dir, "template.yaml"), filepath.Join(dir, "Makefile"), source); err != nil {
		return err
	}
	if _, err := f.loadOrWriteConfig(cmd); err != nil {
		return err
	}

	files, err := scaffold.ProjectFiles()
	if err != nil {
		return err
	}
	// An older version's files could break the build.
	if err := os.RemoveAll(source); err != nil {
		return err
	}
	if exists(filepath.Join(dir, scaffold.Settings)) {
		delete(files, scaffold.Settings)
	}
	for name, content := range files {
		if err := writeFile(filepath.Join(dir, filepath.FromSlash(name)), content); err != nil {
			return err
		}
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Wrote a SAM project for %s. With Go, make and the SAM CLI, in its folder:\n"+
		"  sam build && sam deploy --guided\n", f.config)
	return nil
}

func (f *initFlags) writeDestination(cmd *cobra.Command) error {
	path := filepath.Join(filepath.Dir(f.config), destinationFile)
	if err := f.refuseOverwrite(path); err != nil {
		return err
	}
	c, err := f.loadOrWriteConfig(cmd)
	if err != nil {
		return err
	}
	api, err := c.Find(f.api)
	if err != nil {
		return usageError(fmt.Errorf("--%w", err)) // the error starts with "api", which is the flag's name too
	}

	text, unenforced, err := scaffold.DestinationTemplate(api)
	if err != nil {
		return usageError(err)
	}
	if err := writeFile(path, text); err != nil {
		return err
	}

	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "Wrote %s for %s.\n", path, api.Name)
	if len(unenforced) > 0 {
		fmt.Fprintln(out, "It cannot enforce all that is configured:")
	}
	for _, what := range unenforced {
		fmt.Fprintln(out, "  -", what)
	}
	return nil
}

// refuseOverwrite fails if any of the paths exists, unless --force is given.
func (f *initFlags) refuseOverwrite(paths ...string) error {
	for _, path := range paths {
		if !f.force && exists(path) {
			return usageError(fmt.Errorf("%s is there already, so nothing was written; --force overwrites it", path))
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}
