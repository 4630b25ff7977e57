package credential

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
)

const (
	// formatVersion is a stored value's first byte. The rest is a state as JSON under AES-GCM.
	formatVersion = 1
	keySize       = 32
	nameSize      = 16
	// derivationLabel is part of the stored format: with another, no token would be found.
	derivationLabel = "sluice oauth2 note"
)

// A codec names and encrypts the stored value of one grant. Both the name and the key
// derive from the grant's identity, so reading the store is not enough to use a token.
type codec struct {
	name string
	aead cipher.AEAD
}

func newCodec(identity string) (codec, error) {
	derived, err := hkdf.Key(sha256.New, []byte(identity), nil, derivationLabel, keySize+nameSize)
	if err != nil {
		return codec{}, err
	}
	block, err := aes.NewCipher(derived[:keySize])
	if err != nil {
		return codec{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return codec{name: "oauth2/" + hex.EncodeToString(derived[keySize:]), aead: aead}, err
}

// encode never returns the same bytes twice, so a worker that finds its own
// bytes in the store knows that its write was the one that counted.
func (c codec) encode(s state) ([]byte, error) {
	plain, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return c.aead.Seal([]byte{formatVersion}, nil, plain, []byte(c.name)), nil
}

// decode returns the zero state for a value that is absent.
func (c codec) decode(value []byte) (state, error) {
	var s state
	if len(value) == 0 {
		return s, nil
	}
	if value[0] != formatVersion {
		return s, fmt.Errorf("it has format %d, and this version of Sluice reads %d", value[0], formatVersion)
	}
	plain, err := c.aead.Open(nil, nil, value[1:], []byte(c.name))
	if err != nil || json.Unmarshal(plain, &s) != nil {
		return state{}, errors.New("it is damaged")
	}
	return s, nil
}
