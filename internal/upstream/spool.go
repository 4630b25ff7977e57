package upstream

import (
	"bytes"
	"io"
	"os"
)

// maxUnspooled is the most of a body that is kept in memory while it arrives.
const maxUnspooled = 256 << 10

// A spool receives a body as fast as the API sends it, and keeps most of a large
// one in a temporary file. However many arrive at once, none has to wait for
// memory while its timeout runs.
//
// It is not membudget's spool, which refuses a request when the disk is full. A
// reply has already cost a permit, so this one falls back to memory and never fails.
type spool struct {
	head bytes.Buffer
	file *os.File
	// inFile is how many bytes are in the file. If the file is missing or full, the
	// rest go in tail.
	inFile int64
	tail   bytes.Buffer
}

// fill reads r to its end.
func (s *spool) fill(r io.Reader) error {
	n, err := s.head.ReadFrom(io.LimitReader(r, maxUnspooled))
	if err != nil || n < maxUnspooled {
		return err
	}
	file, err := os.CreateTemp("", "sluice-reply-")
	if err == nil {
		s.file = file
		_ = os.Remove(file.Name()) // so that a crash leaves nothing; Windows removes it on close
	}
	_, err = io.Copy(s, r)
	return err
}

// Write never fails.
func (s *spool) Write(p []byte) (int, error) {
	written := 0
	if s.file != nil && s.tail.Len() == 0 {
		written, _ = s.file.Write(p)
		s.inFile += int64(written)
	}
	s.tail.Write(p[written:])
	return len(p), nil
}

func (s *spool) size() int64 {
	return int64(s.head.Len()) + s.inFile + int64(s.tail.Len())
}

// bytes returns the whole body.
func (s *spool) bytes() ([]byte, error) {
	if s.size() == int64(s.head.Len()) {
		return s.head.Bytes(), nil
	}
	body := make([]byte, s.size())
	parts := io.MultiReader(&s.head, io.NewSectionReader(s.file, 0, s.inFile), &s.tail)
	n, err := io.ReadFull(parts, body)
	return body[:n], err
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
