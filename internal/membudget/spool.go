package membudget

import (
	"fmt"
	"io"
	"net/http"
	"os"
)

// A spool is a temporary file, made at the first write, that counts against a budget.
type spool struct {
	budget *Budget
	file   *os.File
	size   int64
}

// Write adds all of p, or nothing. Its error matches ErrBusy.
func (s *spool) Write(p []byte) (int, error) {
	if !s.budget.disk.TryAcquire(int64(len(p))) {
		return 0, ErrBusy
	}
	if err := s.append(p); err != nil {
		s.budget.disk.Release(int64(len(p)))
		return 0, fmt.Errorf("%w (%w)", ErrBusy, err)
	}
	s.size += int64(len(p))
	return len(p), nil
}

func (s *spool) append(p []byte) error {
	if s.file == nil {
		file, err := os.CreateTemp(s.budget.dir, "request-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // at once where the system allows, so that a kill leaves nothing
		s.file = file
	}
	_, err := s.file.WriteAt(p, s.size)
	return err
}

func (s *spool) reader() io.Reader { return io.NewSectionReader(s.file, 0, s.size) }

// close leaves the spool empty.
func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is wanted any more
		_ = os.Remove(s.file.Name())
	}
	s.budget.disk.Release(s.size)
	s.file = nil
	s.size = 0
}

// A spooledAnswer keeps a large answer in a file until the handler has returned.
type spooledAnswer struct {
	http.ResponseWriter
	file spool
}

func (a *spooledAnswer) Write(p []byte) (int, error) {
	if len(p) > small || a.file.size > 0 {
		n, err := a.file.Write(p)
		if err == nil {
			return n, nil
		}
	}
	// With no room on disk, the request keeps its memory while the client reads.
	if err := a.send(); err != nil {
		return 0, err
	}
	return a.ResponseWriter.Write(p)
}

// send passes on what the file holds.
func (a *spooledAnswer) send() error {
	if a.file.size == 0 {
		return nil
	}
	defer a.file.close()
	// Plain writes, since the server sets a deadline for each.
	_, err := io.Copy(struct{ io.Writer }{a.ResponseWriter}, a.file.reader())
	return err
}

// Unwrap is for [http.ResponseController].
func (a *spooledAnswer) Unwrap() http.ResponseWriter { return a.ResponseWriter }
