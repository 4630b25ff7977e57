package engine_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/job"
)

func TestALargeResultIsKeptApartAndComesBackWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reply := func(path string) string { return `["` + strings.Repeat(path, 100_000) + `"]` }
		api := strictapi.New(strictapi.Options{Answer: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, reply(r.URL.Path))
		})})
		dir := t.TempDir()
		first := startResident(t, dir, "limits: [10/second]", api)
		first.submit("a", 3, nil)
		first.await(3)
		first.stop()

		second := startResident(t, dir, "limits: [10/second]", api)
		for id, printed := range first.results {
			record := must(second.Jobs.Find(t.Context(), job.Ref{Key: "a", ID: id}))
			again := must(second.Jobs.Result(t.Context(), record))
			if string(printed.Body) != reply("/"+id) || printed.Truncated || !bytes.Equal(again.JSON(), printed.JSON()) || len(record.Reply.Body) > 0 {
				t.Errorf("%s: %d bytes at first, %d later, and %d in its record", id, len(printed.Body), len(again.Body), len(record.Reply.Body))
			}
		}
		second.stop()

		folder := filepath.Join(dir, "sluice-results")
		check(t, os.WriteFile(filepath.Join(folder, "mine-1.json"), nil, 0o600))
		for _, step := range []struct {
			wait  time.Duration
			files int
		}{{second.Config.Retention - time.Minute, 4}, {2 * time.Minute, 1}} {
			time.Sleep(step.wait)
			check(t, open(t, dir).Close())
			if files := must(os.ReadDir(folder)); len(files) != step.files {
				t.Errorf("the folder holds %v, want %d files", files, step.files)
			}
		}
	})
}
