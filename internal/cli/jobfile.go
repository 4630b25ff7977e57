package cli

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/job/jobfile"
)

// maxMistakes is how many of a file's mistakes are listed.
const maxMistakes = 20

// fileFlags say how run and send read a job file.
type fileFlags struct {
	jobfile.Options
	body, metadata string
	headers        []string
}

func (f *fileFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	r := &f.Route
	flags.StringVar(&r.Path, "path", "", "make a job of each row or object, with this path `template`, such as '/contacts/{id}'")
	flags.StringVar(&r.Method, "method", "", "`template` for the method")
	flags.StringVar(&r.API, "api", "", "`template` for the API's name")
	flags.StringVar(&r.Key, "key", "", "`template` for the key")
	flags.StringVar(&r.ID, "id", "", "`template` for the id")
	flags.StringVar(&f.body, "body", "", "`template` for the body, such as '{\"name\": \"{name}\"}'")
	flags.StringArrayVar(&f.headers, "header", nil, "a header and its `template`, such as 'If-Match: {etag}'; repeat it for more")
	flags.StringVar(&f.metadata, "metadata", "", "`template` for the metadata that comes back with the result")
	flags.StringVar(&f.Format, "format", "", "json or csv (default: worked out from the file)")
	flags.StringVar(&f.Delimiter, "delimiter", "", "a CSV file's delimiter: one `character`, or tab")
	flags.StringVar(&f.Encoding, "encoding", "", "the file's `encoding`, such as windows-1251, if it is not Unicode")
	flags.IntVar(&f.HeaderLine, "header-line", 0, "the `line` of a CSV file that names its columns")
}

// valueTemplate reads a flag as JSON, or else as text with placeholders.
func valueTemplate(flag, text string) (json.RawMessage, error) {
	trimmed := strings.TrimSpace(text)
	switch {
	case text == "":
		return nil, nil
	case json.Valid([]byte(text)):
		return json.RawMessage(text), nil
	case strings.HasPrefix(trimmed, "[") || (strings.HasPrefix(trimmed, "{") && strings.Contains(trimmed, `"`)):
		return nil, fmt.Errorf(`%s is not valid JSON: put each placeholder in quotes, as in {"total": "{total:json}"}`, flag)
	}
	return job.AppendString(nil, text), nil
}

// headerTemplates reads flags of the form "Name: template".
func headerTemplates(flags []string) (map[string]string, error) {
	headers := map[string]string{}
	for _, flag := range flags {
		name, value, ok := strings.Cut(flag, ":")
		if !ok {
			return nil, errors.New("--header is a name, a colon and a value, as in 'Content-Type: text/xml'")
		}
		if _, twice := headers[name]; twice {
			return nil, fmt.Errorf("--header %s is given twice", name)
		}
		headers[name] = strings.TrimSpace(value)
	}
	return headers, nil
}

// A jobFile is a file whose every job has been checked. The jobs wait in a
// temporary file, so that memory does not grow with them and standard input can
// be read twice.
type jobFile struct {
	name string
	// size counts the jobs, each id once.
	size int
	// urgent says that some have high priority.
	urgent bool
	spool  *os.File
	// origin tells this file's jobs from identical ones in other files.
	origin string
}

// A fingerprint stands for a longer text in a map of many.
type fingerprint [12]byte

func fingerprintOf(texts ...string) fingerprint {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return fingerprint(sum[:])
}

func fingerprintRef(r job.Ref) fingerprint { return fingerprintOf(r.API, r.Key, r.ID) }

// read checks the file at path, or standard input for "-", with admit as one more
// check of each job. Its error lists the mistakes. Close the result.
func (f *fileFlags) read(stdin io.Reader, path string, admit func(*job.Job) error) (_ *jobFile, err error) {
	options := f.Options
	var bodyErr, metadataErr, headersErr error
	options.Route.Headers, headersErr = headerTemplates(f.headers)
	options.Route.Body, bodyErr = valueTemplate("--body", f.body)
	options.Route.Metadata, metadataErr = valueTemplate("--metadata", f.metadata)
	if err := errors.Join(bodyErr, metadataErr, headersErr); err != nil {
		return nil, usageError(err)
	}
	file := &jobFile{name: "standard input"}
	in := stdin
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, usageError(err)
		}
		defer opened.Close()
		file.name = path
		file.origin = identify(opened)
		in = opened
	}
	file.spool, err = os.CreateTemp("", "sluice-jobs-")
	if err != nil {
		return nil, usageError(fmt.Errorf("jobs are checked in a temporary file, so set TMPDIR to a folder that can be written: %w", err))
	}
	_ = os.Remove(file.spool.Name()) // at once where the system allows, so that a kill leaves nothing
	if err := file.fill(jobfile.Read(file.name, in, options), admit); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// readUntil is read that gives up when ctx ends, since a pipe or a terminal may
// never be closed.
func (f *fileFlags) readUntil(ctx context.Context, stdin io.Reader, path string, admit func(*job.Job) error) (*jobFile, error) {
	type ending struct {
		file *jobFile
		err  error
	}
	ended := make(chan ending)
	go func() {
		file, err := f.read(stdin, path, admit)
		select {
		case ended <- ending{file, err}:
		case <-ctx.Done():
			if err == nil {
				file.Close()
			}
		}
	}()
	select {
	case end := <-ended:
		return end.file, end.err
	case <-ctx.Done():
		return nil, &exitError{exitInterrupted, errors.New("interrupted while reading the jobs; nothing was sent")}
	}
}

// identify names a regular file, wherever the command is run from. A pipe has no name.
func identify(file *os.File) string {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	return resolve(file.Name())
}

// resolve returns an absolute path without links, as far as it can.
func resolve(name string) string {
	path, err := filepath.Abs(name)
	resolved, linkErr := filepath.EvalSymlinks(path)
	if err == nil && linkErr == nil {
		return resolved
	}
	return path
}

// settleIn names a file by its place in the folder that holds data, if it is in
// there, so that the two can be moved together. The data folder must exist.
func (f *jobFile) settleIn(data string) {
	home := filepath.Dir(resolve(data))
	path, err := filepath.Rel(home, f.origin)
	if err == nil && filepath.IsLocal(path) {
		f.origin = filepath.ToSlash(path)
	}
}

func (f *jobFile) fill(entries iter.Seq2[jobfile.Entry, error], admit func(*job.Job) error) error {
	type first struct {
		content fingerprint
		line    int
	}
	var mistakes []error
	var line []byte
	seen := map[fingerprint]first{}
	content := sha256.New()
	spool := bufio.NewWriter(f.spool)
	for entry, err := range entries {
		j := &entry.Job
		if err == nil {
			err = f.at(entry.Line, admit(j))
		}
		if err == nil && j.ID != "" {
			ref := fingerprintRef(j.Ref())
			this := first{fingerprintOf(j.Digest()), entry.Line}
			if earlier, twice := seen[ref]; !twice {
				seen[ref] = this
			} else if earlier.content == this.content {
				continue
			} else {
				err = f.at(entry.Line, fmt.Errorf("id: %q is also on line %d, with other content", j.ID, earlier.line))
			}
		}
		if err != nil {
			mistakes = append(mistakes, err)
			if len(mistakes) == maxMistakes {
				mistakes = append(mistakes, errors.New("stopped reading there"))
				break
			}
			continue
		}
		line = append(j.AppendJSON(line[:0]), '\n')
		content.Write(line)
		fmt.Fprintf(spool, "%d %s", entry.Line, line) // Flush reports an error
		f.size = f.size + 1
		f.urgent = f.urgent || j.Urgent
	}
	if len(mistakes) > 0 {
		return usageError(errors.Join(append(mistakes, errors.New("nothing was sent"))...))
	}
	if f.origin == "" {
		f.origin = hex.EncodeToString(content.Sum(nil))
	}
	return spool.Flush()
}

// at places an error, unless it is nil, on a line of the file.
func (f *jobFile) at(line int, err error) error {
	if err == nil {
		return nil
	}
	return &jobfile.Error{Name: f.name, Line: line, Err: err}
}

// A batch is some of a file's jobs, and the line of each.
type batch struct {
	jobs  []job.Job
	lines []int
}

// batches yields the jobs from the start, at most maxJobs and, unless there is
// only one, maxBytes at a time. A job without an id gets one from the file's
// origin, its content and how many like it came before. So the same file gives
// the same ids, also after other lines have been edited.
func (f *jobFile) batches(maxJobs, maxBytes int) iter.Seq2[batch, error] {
	return func(yield func(batch, error) bool) {
		var b batch
		size := 0
		alike := map[fingerprint]int{}
		spool := bufio.NewReader(io.NewSectionReader(f.spool, 0, 1<<62))
		for range f.size {
			j, line, n, err := readSpooled(spool)
			if err != nil {
				yield(batch{}, fmt.Errorf("reading back the jobs of %s: %w", f.name, err))
				return
			}
			if j.ID == "" {
				like := fingerprintOf(f.origin, j.API, j.Key, j.Digest(), j.TaskToken)
				alike[like]++
				j.ID = fmt.Sprintf("%s-%d", hex.EncodeToString(like[:8]), alike[like])
			}
			if len(b.jobs) == maxJobs || (len(b.jobs) > 0 && size+n > maxBytes) {
				if !yield(b, nil) {
					return
				}
				b = batch{}
				size = 0
			}
			b.jobs = append(b.jobs, j)
			b.lines = append(b.lines, line)
			size = size + n
		}
		if len(b.jobs) > 0 {
			yield(b, nil)
		}
	}
}

// urgentFirst is batches with the jobs of high priority first. Calls begin while
// the file is submitted, and would otherwise spend the quota before these came.
func (f *jobFile) urgentFirst(maxJobs, maxBytes int) iter.Seq2[batch, error] {
	if !f.urgent {
		return f.batches(maxJobs, maxBytes)
	}
	return func(yield func(batch, error) bool) {
		for _, urgent := range []bool{true, false} {
			for b, err := range f.batches(maxJobs, maxBytes) {
				var part batch
				for i := range b.jobs {
					if b.jobs[i].Urgent == urgent {
						part.jobs = append(part.jobs, b.jobs[i])
						part.lines = append(part.lines, b.lines[i])
					}
				}
				if (err != nil || len(part.jobs) > 0) && !yield(part, err) {
					return
				}
			}
		}
	}
}

func readSpooled(spool *bufio.Reader) (j job.Job, line, size int, err error) {
	if _, err := fmt.Fscan(spool, &line); err != nil {
		return job.Job{}, 0, 0, err
	}
	data, err := spool.ReadBytes('\n')
	if err == nil {
		j, err = job.Parse(data)
	}
	return j, line, len(data), err
}

// Close removes the temporary file.
func (f *jobFile) Close() {
	f.spool.Close()
	_ = os.Remove(f.spool.Name()) // gone already, except on Windows
}
