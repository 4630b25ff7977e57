//go:build services

package scaffold_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestEachTemplateIsLintClean(t *testing.T) {
	// Not every packaging of cfn-lint has a launcher that works.
	dir := t.TempDir()
	lint := exec.Command("python3", "-c", "from cfnlint.runner import main; main()")
	lint.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true")
	for name, c := range auths {
		text, _, err := template(t, c[0])
		path := filepath.Join(dir, name+".yaml")
		if err != nil || os.WriteFile(path, text, 0o600) != nil {
			t.Fatal(name, err)
		}
		lint.Args = append(lint.Args, path)
	}
	if out, err := lint.CombinedOutput(); err != nil {
		t.Errorf("cfn-lint: %v\n%s", err, out)
	}
}
