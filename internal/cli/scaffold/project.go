// Package scaffold writes what "sluice init" puts beside a sluice.yaml: a SAM
// project, or a template that calls one API through an EventBridge API destination.
//
// The command carries the functions' source, so the stack is exactly the
// command's version and needs no checkout.
package scaffold

import (
	"io/fs"
	"path"
)

// Source is what the functions are built from. The root package sets it.
var Source fs.FS

const (
	// SourceFolder holds the functions' source, and nothing of the user's.
	SourceFolder = "sluice-src"
	// Settings is where "sam deploy --guided" keeps the user's answers.
	Settings = "samconfig.toml"
)

const makefile = `# 'sam build' calls this. ` + SourceFolder + `/ and template.yaml come from 'sluice init --sam'.

build-%:
	rm -f ` + SourceFolder + `/senders.yaml
	cp sluice.yaml template.yaml $(wildcard senders.yaml) ` + SourceFolder + `/
	$(MAKE) -C ` + SourceFolder + ` $@ ARTIFACTS_DIR="$$(mkdir -p "$$ARTIFACTS_DIR" && cd "$$ARTIFACTS_DIR" && pwd)"
`

// ProjectFiles returns the project's files by slash-separated path, all but sluice.yaml.
func ProjectFiles() (map[string][]byte, error) {
	files := map[string][]byte{"Makefile": []byte(makefile)}
	err := fs.WalkDir(Source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		target := path.Join(SourceFolder, name)
		if name == "template.yaml" || name == Settings {
			target = name // the SAM CLI looks for these beside sluice.yaml
		}
		files[target], err = fs.ReadFile(Source, name)
		return err
	})
	return files, err
}
