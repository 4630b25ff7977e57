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

	"github.com/sluice/sluice/internal/httpreply"
	"github.com/sluice/sluice/internal/job"
)

// withQuery has act refuse any query parameter but the known ones and those of a
// SigV4 signature. Ignoring a misspelt dry_run would make a call that nobody wanted.
func withQuery(act action, known ...string) action {
	return func(h *handler, w http.ResponseWriter, r *http.Request, id string) error {
		query, err := parseQuery(r)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(query)) {
			if !slices.Contains(known, name) && !strings.HasPrefix(name, "X-Amz-") {
				message := "unknown query parameter; this route takes " + strings.Join(known, ", ") +
					", and all else in its body"
				return &job.Error{Field: fmt.Sprintf("%.60s", name), Message: message}
			}
		}
		return act(h, w, r, id)
	}
}

func parseQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, httpreply.Problemf(http.StatusBadRequest, "the query is not escaped properly: %v", err)
	}
	return query, nil
}

// queryFlag reads a query parameter that is true, false, or there with no value.
func queryFlag(query url.Values, name string) (isSet bool, err error) {
	if !query.Has(name) {
		return false, nil
	}
	isSet, err = strconv.ParseBool(cmp.Or(query.Get(name), "true"))
	if err != nil {
		return false, &job.Error{Field: name, Message: "must be true or false"}
	}
	return isSet, nil
}

// applyQueryDefaults gives j the query's api and key, where it has none of its own.
func applyQueryDefaults(j *job.Job, query url.Values) error {
	if query.Get("api") == "" && query.Get("key") == "" {
		return nil
	}
	j.API = cmp.Or(j.API, query.Get("api"))
	j.Key = cmp.Or(j.Key, query.Get("key"))
	// Only these two fields are new, and the call of a permit may have no path.
	names := job.Job{API: j.API, Key: j.Key, Path: "/"}
	return names.Check()
}
