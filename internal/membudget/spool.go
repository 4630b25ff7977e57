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

// A spooledResponse keeps a large response in a file until the handler has returned.
type spooledResponse struct {
	http.ResponseWriter
	file spool
}

func (r *spooledResponse) Write(p []byte) (int, error) {
	if len(p) > maxSmall || r.file.size > 0 {
		n, err := r.file.Write(p)
		if err == nil {
			return n, nil
		}
	}
	// With no room on disk, the request keeps its memory while the client reads.
	if err := r.flush(); err != nil {
		return 0, err
	}
	return r.ResponseWriter.Write(p)
}

// flush sends what is in the file to the client.
func (r *spooledResponse) flush() error {
	if r.file.size == 0 {
		return nil
	}
	defer r.file.close()
	// The wrapper hides ReadFrom, so that the copy is made in plain writes. The server
	// sets a deadline for each of those.
	_, err := io.Copy(struct{ io.Writer }{r.ResponseWriter}, r.file.reader())
	return err
}

// Unwrap is for [http.ResponseController].
func (r *spooledResponse) Unwrap() http.ResponseWriter { return r.ResponseWriter }
