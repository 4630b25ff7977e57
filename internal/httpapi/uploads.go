package httpapi

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net/http"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/httpreply"
	"github.com/sluice/sluice/internal/job"
)

var uploadID = regexp.MustCompile(`^[a-z2-7]{26,64}$`)

var errNoSuchUpload = &job.Error{Field: "upload", Message: "nothing has been uploaded under this id"}

func uploadName(id string) string { return "uploads/" + id }

// createUpload answers with a link to which the caller puts a large body, and an id
// by which a later request names that body.
func (h *handler) createUpload(w http.ResponseWriter, r *http.Request, _ string) error {
	if h.Links == nil {
		return httpreply.Problemf(http.StatusNotFound, "this server takes no uploads; send the job in the request itself")
	}
	body, err := readFields(w, r, "size")
	if err != nil {
		return err
	}
	var size int64
	err = body.pop("size", &size, "")
	if err != nil || size <= 0 {
		return &job.Error{Field: "size", Message: "must be the number of bytes to upload"}
	}
	if size > job.MaxEncoded {
		return httpreply.Problemf(http.StatusRequestEntityTooLarge, "an upload is at most %d MiB", job.MaxEncoded>>20)
	}

	id := strings.ToLower(rand.Text())
	link, err := h.Links.UploadURL(r.Context(), uploadName(id), size)
	if err != nil {
		return err
	}
	httpreply.JSON(w, http.StatusCreated, map[string]string{"id": id, "url": link})
	return nil
}

func (h *handler) readUpload(ctx context.Context, id string) ([]byte, error) {
	if h.Links == nil || !uploadID.MatchString(id) {
		return nil, errNoSuchUpload
	}
	data, err := h.Links.Get(ctx, uploadName(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoSuchUpload
	}
	return data, err
}
