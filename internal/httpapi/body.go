package httpapi

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/membudget"
	"github.com/sluice/sluice/internal/text/spell"
	"github.com/sluice/sluice/internal/text/textfile"
)

// maxSmall bounds a request that holds no job. It has room for the body of a
// request or a reply from which costs are read.
const maxSmall = 4 << 20

// readBody goes by what the body holds, since curl calls JSON a form unless told.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	tooLarge := problemf(http.StatusRequestEntityTooLarge, "this request is at most %d MiB", limit>>20)
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	coding := r.Header.Get("Content-Encoding")
	if coding != "" && !strings.EqualFold(coding, "identity") {
		return nil, problemf(http.StatusUnsupportedMediaType, "send the body without a Content-Encoding")
	}
	data, err := membudget.ReadAll(r.Context(), http.MaxBytesReader(w, r.Body, limit))
	kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if err == nil && kind == "multipart/form-data" {
		data, err = onlyPart(multipart.NewReader(bytes.NewReader(data), params["boundary"]))
	}
	if _, past := errors.AsType[*http.MaxBytesError](err); past {
		return nil, tooLarge
	}
	if err != nil && !errors.Is(err, membudget.ErrBusy) {
		return nil, problemf(http.StatusBadRequest, "could not read the body: %v", err)
	}
	return data, err
}

// onlyPart reads what "curl -F" sends. A second part is refused rather than dropped.
func onlyPart(form *multipart.Reader) ([]byte, error) {
	part, err := form.NextPart()
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(part)
	if err != nil {
		return nil, err
	}
	if _, err := form.NextPart(); !errors.Is(err, io.EOF) {
		return nil, errors.New("a form must have one part, which holds the JSON")
	}
	return data, nil
}

// members are the fields of a JSON object that are not null.
type members map[string]json.RawMessage

// readMembers reads a body that is empty, or an object with only known fields.
func readMembers(w http.ResponseWriter, r *http.Request, known ...string) (members, error) {
	data, err := readBody(w, r, maxSmall)
	if err != nil {
		return nil, err
	}
	var m members
	data, err = textfile.Decode(data)
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		err = json.Unmarshal(data, &m)
	}
	if _, other := errors.AsType[*json.UnmarshalTypeError](err); other {
		return nil, &job.Error{Message: "the body must be a JSON object"}
	} else if err != nil {
		return nil, &job.Error{Message: "the body is not valid JSON: " + err.Error()}
	}
	given := members{}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if !slices.Contains(known, name) {
			name = fmt.Sprintf("%.60s", name)
			return nil, &job.Error{Field: name, Message: "unknown field; " + spell.Hint(name, known)}
		}
		if string(m[name]) != "null" {
			given[name] = m[name]
		}
	}
	return given, nil
}

// take moves a field, if it is there, into v. want completes "must be".
func (m members) take(name string, v any, want string) error {
	raw, ok := m[name]
	delete(m, name)
	if ok && json.Unmarshal(raw, v) != nil {
		return &job.Error{Field: name, Message: "must be " + want}
	}
	return nil
}

var uploadID = regexp.MustCompile(`^[a-z2-7]{26,64}$`)

func uploadName(id string) string { return "uploads/" + id }

// upload makes room for a body that a later request names.
func (s *server) upload(w http.ResponseWriter, r *http.Request, _ string) error {
	if s.Links == nil {
		return problemf(http.StatusNotFound, "this server takes no uploads; send the job in the request itself")
	}
	m, err := readMembers(w, r, "size")
	if err != nil {
		return err
	}
	var size int64
	if m.take("size", &size, "") != nil || size <= 0 {
		return &job.Error{Field: "size", Message: "must be the number of bytes to upload"}
	}
	if size > job.MaxEncoded {
		return problemf(http.StatusRequestEntityTooLarge, "an upload is at most %d MiB", job.MaxEncoded>>20)
	}
	id := strings.ToLower(rand.Text())
	link, err := s.Links.UploadURL(r.Context(), uploadName(id), size)
	if err == nil {
		answer(w, http.StatusCreated, map[string]string{"id": id, "url": link})
	}
	return err
}

// readJobs reads the request's body, or the upload that stands in for it.
func (s *server) readJobs(w http.ResponseWriter, r *http.Request) (jobs []job.Job, isArray bool, err error) {
	var data []byte
	query := r.URL.Query()
	id := query.Get("upload")
	if id == "" {
		data, err = readBody(w, r, job.MaxEncoded)
	} else if err = fs.ErrNotExist; s.Links != nil && uploadID.MatchString(id) {
		data, err = s.Links.Get(r.Context(), uploadName(id))
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = &job.Error{Field: "upload", Message: "nothing has been uploaded under this id"}
	}
	if err != nil {
		return nil, false, err
	}
	jobs, isArray, err = job.ParseBatch(data)
	for i := 0; err == nil && i < len(jobs); i++ {
		err = address(&jobs[i], query)
	}
	if err == nil {
		// A job that is sent again has its record read, with a reply of any size.
		err = membudget.Reserve(r.Context(), s.engine.Jobs.RecordsSize(jobs))
	}
	return jobs, isArray, err
}
