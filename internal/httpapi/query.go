package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/job"
)

// taking refuses any query parameter but the known ones and those of a SigV4
// signature. To pass over a misspelt dry_run would make a call that nobody wanted.
func taking(act action, known ...string) action {
	return func(s *server, w http.ResponseWriter, r *http.Request, id string) error {
		query, err := queryOf(r)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(query)) {
			if !slices.Contains(known, name) && !strings.HasPrefix(name, "X-Amz-") {
				message := "unknown query parameter; this route takes " + strings.Join(known, ", ") + ", and all else in its body"
				return &job.Error{Field: fmt.Sprintf("%.60s", name), Message: message}
			}
		}
		return act(s, w, r, id)
	}
}

func queryOf(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, problemf(http.StatusBadRequest, "the query is not escaped properly: %v", err)
	}
	return query, nil
}

// flag reads a query parameter that is true, false, or there with no value.
func flag(r *http.Request, name string, value *bool) (err error) {
	query := r.URL.Query()
	if query.Has(name) {
		*value, err = strconv.ParseBool(cmp.Or(query.Get(name), "true"))
		if err != nil {
			return &job.Error{Field: name, Message: "must be true or false"}
		}
	}
	return nil
}

// address gives j the query's api and key, where it has none of its own.
func address(j *job.Job, query url.Values) error {
	if query.Get("api") == "" && query.Get("key") == "" {
		return nil
	}
	j.API, j.Key = cmp.Or(j.API, query.Get("api")), cmp.Or(j.Key, query.Get("key"))
	return (&job.Job{API: j.API, Key: j.Key, Path: "/"}).Check()
}
