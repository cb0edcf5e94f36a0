package spring

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding/unicode"

	"github.com/warren/warren/internal/configfile"
)

// readBundle adds to c the SSL bundle that reference names.
func readBundle(reference key, name string, c *tls.Config) {
	bundles := reference.env.key("spring", "ssl", "bundle")
	bundle := bundles.at("pem").entry(name)
	switch jks := bundles.at("jks").entry(name); {
	case bundle.exists() && jks.exists():
		reference.fail("names a bundle that is under both spring.ssl.bundle.pem and spring.ssl.bundle.jks")
		return
	case bundle.exists():
		readPEMIdentity(bundle.at("keystore"), c)
		readPEMRoots(bundle.at("truststore"), c)
		bundle.at("key").skip() // it says how Java files the key in memory
	case jks.exists():
		bundle = jks
		storeAt := func(k key) store {
			return store{location: k.at("location"), kind: k.at("type"), password: k.at("password"), plainIsFile: true}
		}
		storeAt(jks.at("keystore")).readIdentity(jks.at("key", "alias").text(), jks.at("key", "password").text(), c)
		storeAt(jks.at("truststore")).readRoots(c)
	default:
		reference.fail("names no bundle under spring.ssl.bundle.pem or spring.ssl.bundle.jks")
		return
	}
	readProtocol(bundle.at("protocol"), c)
	if reload := bundle.at("reload-on-update"); or(reload.flag(), false) {
		reload.ignore("the bundle is read once, by Load")
	}
	warnOfUnread(bundle)
}

// readPEM returns the PEM text that k holds or names, or nil.
func readPEM(k key) []byte {
	text := strings.TrimSpace(k.text())
	if text == "" {
		return nil
	} else if strings.Contains(text, "-----BEGIN") {
		return []byte(text)
	}
	data, err := readResource(text, k.env.dir, true)
	if err == nil {
		text, err = configfile.Decode("the file", data, unicode.UTF8)
	}
	if k.check(err); err != nil {
		return nil
	}
	return []byte(text)
}

func readPEMRoots(truststore key, c *tls.Config) {
	certificate := truststore.at("certificate")
	if text := readPEM(certificate); text != nil {
		if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM(text) {
			certificate.fail("holds no PEM certificate")
		}
	}
	truststore.at("type").skip()
}

func readPEMIdentity(keystore key, c *tls.Config) {
	if !keystore.exists() {
		return
	}
	keystore.at("type").skip()
	keystore.at("verify-keys").skip() // Warren always checks that the key fits the certificate
	certificate, private := keystore.at("certificate"), keystore.at("private-key")
	required(certificate)
	required(private)
	chainPEM, keyPEM, password := readPEM(certificate), readPEM(private), keystore.at("private-key-password").text()
	if chainPEM == nil || keyPEM == nil {
		return
	}
	keyPEM, err := decrypted(keyPEM, password)
	if private.check(err); err != nil {
		return
	}
	identity, err := tls.X509KeyPair(chainPEM, keyPEM)
	keystore.check(err)
	c.Certificates = []tls.Certificate{identity}
}

// decrypted returns the private key in text as PEM that is not encrypted.
func decrypted(text []byte, password string) ([]byte, error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		switch {
		case block.Headers["DEK-Info"] != "":
			return nil, errors.New("is encrypted in OpenSSL's old way; convert it with openssl pkcs8 -topk8")
		case block.Type != "ENCRYPTED PRIVATE KEY":
			continue
		case password == "":
			return nil, errors.New("is encrypted, and private-key-password is not set")
		}
		private, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password))
		if err != nil {
			return nil, fmt.Errorf("cannot be decrypted; check private-key-password: %w", err)
		}
		der, err := x509.MarshalPKCS8PrivateKey(private)
		return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
	}
	return text, nil
}
