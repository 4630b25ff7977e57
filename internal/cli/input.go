package cli

import (
	"fmt"
	"io"
	"net/url"
	"os"

	"github.com/sluice/sluice/internal/job"
)

// readSmallFile reads one response or event, from standard input for "-".
func readSmallFile(stdin io.Reader, path string) ([]byte, error) {
	in := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	data, err := io.ReadAll(io.LimitReader(in, job.MaxEncoded+1))
	if err != nil {
		return nil, err
	}
	if len(data) > job.MaxEncoded {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, job.MaxEncoded>>20)
	}
	return data, nil
}

// parseHTTPURL parses an absolute http or https URL.
func parseHTTPURL(address string) (u *url.URL, ok bool) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return nil, false
	}
	return u, u.Scheme == "http" || u.Scheme == "https"
}
