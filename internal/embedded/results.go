package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/gate"
)

// resultsFolder is beside the store's file.
const resultsFolder = "sluice-results"

// Results keeps each large result in a file of its own. If they were in the store's
// file, their size would slow every commit and every opening.
//
// A file's name ends in its expiry, so that the expiry survives a copy of the folder.
type Results struct {
	dir string
	// fail stops the store. A full disk must end the run, not cut each later result short.
	fail func(error)
}

// Results returns the folder of large results.
func (s *Store) Results() Results { return s.results }

// Save returns once the file would survive a crash.
func (r Results) Save(_ context.Context, id string, result []byte, expires gate.Instant) (name string, err error) {
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return "", err
	}
	name = fmt.Sprintf("%s.until-%d.json", id, expires.Time().Unix()+1)
	path := filepath.Join(r.dir, name)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	_, err = file.Write(result)
	err = errors.Join(err, file.Sync(), file.Close(), syncFolder(r.dir))
	if err != nil {
		_ = os.Remove(path) // if this fails too, it expires
		r.fail(err)
	}
	return name, err
}

func syncFolder(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // a folder cannot be synced there
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Load reads a result that Save has named.
func (r Results) Load(_ context.Context, name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(r.dir, filepath.Base(name)))
}

// resultName matches only what Save writes, since the data folder may be one of the user's own.
var resultName = regexp.MustCompile(`^[\w-]+\.until-(\d+)\.json$`)

// sweep removes the results that have expired. What it fails to remove, the next sweep finds.
func (r Results) sweep(now time.Time) {
	files, _ := os.ReadDir(r.dir)
	for _, file := range files {
		match := resultName.FindStringSubmatch(file.Name())
		if match == nil {
			continue
		}
		expires, err := strconv.ParseInt(match[1], 10, 64)
		if err == nil && expires <= now.Unix() {
			_ = os.Remove(filepath.Join(r.dir, file.Name()))
		}
	}
}
