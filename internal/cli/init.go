package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
)

type initFlags struct {
	config, preset string
	force          bool
}

func initCommand() *cobra.Command {
	var f initFlags
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a sluice.yaml to start from",
		Example: `  sluice init
  sluice init --preset xero`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.writeConfig(cmd) },
	}
	addConfigFlag(cmd, &f.config)
	addPresetFlag(cmd, &f.preset)
	cmd.Flags().BoolVar(&f.force, "force", false, "overwrite what is there")
	return cmd
}

func (f *initFlags) writeConfig(cmd *cobra.Command) error {
	text, err := config.Starter(f.preset)
	if err != nil {
		return usageError(err)
	}
	if err := f.create(f.config, text); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), `Wrote %s. Edit it, then:
  sluice check
  echo '{"path": "/"}' | sluice run -
`, f.config)
	return nil
}

// create writes a file that is not there yet, or with --force any.
func (f *initFlags) create(path string, content []byte) error {
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	if f.force {
		flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	}
	file, err := os.OpenFile(path, flags, 0o644)
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%s is there already, and was left alone; --force overwrites it", path)
	}
	if err != nil {
		return usageError(err)
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
