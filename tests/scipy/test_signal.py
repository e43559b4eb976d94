"""`signal` and `fftpack`: SciPy's values, and finite differences in both modes to second order."""

import pickle

import numpy as np
import pytest
import scipy.signal

import tape
from tape.scipy import signal
from tape.scipy._borrowing import BORROWED
from tests.scipy.calls import Table

RNG = np.random.default_rng(0)
X, Y, IMAGE = RNG.normal(size=24), RNG.normal(size=24), RNG.normal(size=(5, 6))
B, A = scipy.signal.butter(2, 0.3)
SOS = scipy.signal.butter(3, 0.3, output="sos")
W, T = np.array([0.3, 0.9, 1.7]), np.linspace(0, 1, 4)
NUM, DEN = np.array([1.0, 2.0]), np.array([1.0, 0.8, 3.0])
POLES = np.array([-0.5 + 0.4j, -0.5 - 0.4j])
M, COLUMN = np.array([[-0.3, 1.0], [-0.6, -0.2]]), np.array([[0.4], [1.0]])
PADDINGS = "symmetric reflect edge wrap antireflect smooth line".split()
VALUES = {
    "x": X,
    "y": Y,
    "image": IMAGE,
    "b": B,
    "a": A,
    "sos": SOS,
    "w": W,
    "p": 0.3,
    "q": 1.4,
    "num": NUM,
    "den": DEN,
    "m": M,
    "column": COLUMN,
}
TABLE = Table(["signal"], VALUES, {"T": T, "POLES": POLES, "PADDINGS": PADDINGS})

CALLS = """
filtfilt(b, a, x)
filtfilt(b, a, image, axis=0, padtype="even", padlen=3)
filtfilt(b, a, x, method="gust")
sosfiltfilt(sos * (SOS != 0) * [1, 1, 1, 0, 1, 1] + [0, 0, 0, 1, 0, 0], x)
lfilter_zi(b, a)
sosfilt_zi(SOS * np.array([p, p, p, 1, p, p]))
lfiltic(b, a, y[:2], x[:2])
deconvolve(x[:6], den)
detrend(x, bp=[9]), detrend(image, 0, "constant")
wiener(image), wiener(x, 5, p)
hilbert(x, 30), hilbert2(image)
envelope(x, (1, 6))
savgol_filter(x, 5, 2, deriv=1, delta=p), savgol_filter(image, 3, 1, mode="mirror")
savgol_coeffs(5, 2, 1, p)
vectorstrength(x, q)
gauss_spline(x, 3)
cspline1d(x), qspline1d(x)
resample(x, 15), resample(image, 8, axis=1, window="hann"), resample(x, 30, t=q * np.arange(24))
resample_poly(x, 3, 2), resample_poly(image, 1, 2, window=b, padtype="mean")
decimate(x, 2, 2), decimate(x, 3, ftype="fir"), decimate(x, 2, zero_phase=False)
butter(3, p), butter(2, [p, 2 * p], "bandpass", output="sos"), butter(2, q, "high", fs=10 * q**2)
butter(2, q, analog=True, output="zpk")
cheby1(3, q, p), cheby2(3, 20 * q, p, output="sos")
ellip(3, 1, 40, p), bessel(3, p)
iirfilter(2, [p, 2 * p], btype="bandstop")
iirdesign(p, 0.5, 3, 30, ftype="butter"), kaiserord(30 * q, 0.1)[1]
[order(p, 0.5, q, 30)[1] for order in (buttord, cheb1ord, cheb2ord, ellipord)]
cspline1d_eval(x, w), qspline1d_eval(x, w), p * square(w * q)
place_poles(m, column, [-q, -p]).gain_matrix
windows.chebwin(8, 40 * q), windows.taylor(8, 4, 30 * q)
iirnotch(p, q), iirpeak(p, q), iircomb(0.25, 9 * q)
gammatone(p, "fir", numtaps=6), gammatone(p, "iir")
cheb1ap(3, q), cheb2ap(3, q)
firwin(7, p), firwin(7, [p, 2 * p], pass_zero=False, window=("kaiser", q))
firwin2(7, [0, p, 1], [q, 1, 0])
firls(5, [0, p, 0.5, 1], [q, 1, 0, 0])
minimum_phase(np.array([p, 1, 2 * q, 1, p]), n_fft=32)
kaiser_beta(30 * q), kaiser_atten(9, p)
get_window(("gaussian", q), 6), get_window(("kaiser", q), 6)
bilinear(num, den, q), bilinear_zpk([-q], p * POLES, q, 2 * q)
lp2lp(num, den, q), lp2hp(num, den, q), lp2bp(num, den, q, p), lp2bs(num, den, q, p)
lp2lp_zpk([-q], POLES, p, q), lp2hp_zpk([-q], POLES, p, q)
lp2bp_zpk([-q], POLES, p, q, p), lp2bs_zpk([-q], POLES, p, q, p)
normalize(num, den), tf2zpk(num, den), zpk2tf([q], p * POLES, q)
tf2sos(den, a), sos2tf(sos), zpk2sos([q], p * POLES, q), sos2zpk(np.array([[1, p, q, 1, p, p]]))
freqs(num, den, w), freqs_zpk([q], p * POLES, q, w)
freqz(b, a, 8), freqz(b, 1, 8), freqz(b, a, w), freqz_zpk([q], p * POLES, q, w)
freqz_sos(SOS * np.array([p, p, p, 1, p, p]), 4), sosfreqz(SOS, w), group_delay((b, a), w)
periodogram(x, q, "hann", scaling="spectrum")
welch(x, q, nperseg=8), welch(image, nperseg=4, axis=0, average="median", detrend="linear")
welch(x, window=y[:8], return_onesided=False)
csd(x, y, nperseg=12), coherence(x, y, nperseg=12)
spectrogram(x, q, nperseg=8), spectrogram(x, nperseg=8, mode="magnitude")
istft(stft(x, nperseg=8)[2] * p)
lombscargle(np.arange(24) + p * y, x, w, normalize=True)
ShortTimeFFT(np.hanning(8) + 1, 4, 1.0).spectrogram(x)
(lambda s: s.istft(p * s.stft(x), k1=24))(ShortTimeFFT(2 + y[:8] / 3, 4, 1.0))
czt(x, 5), zoom_fft(x, [p, 2 * p], 5), CZT(24, 5)(x), ZoomFFT(24, 0.5, 5)(x)
lti(num, den).step(T=T), dlti(num, den, dt=0.1).impulse(n=4)
TransferFunction(num, den).poles, ZerosPolesGain([q], p * POLES, q).to_tf().den
(StateSpace(m, column, [[1, 0]], 0) * q).to_discrete(p).B
lti(NUM, DEN).output(x[:4], T)
tf2ss(num, den), ss2tf(m, column, [[1, q]], p), abcd_normalize(m, column, [[1, q]])
zpk2ss([q], p * POLES, q), ss2zpk(m, column, [[1, q]], p)
cont2discrete((num, den), p)[:2], cont2discrete((m, column, column.T, [[0]]), p, "bilinear")[:4]
lsim((m, column, [[1, q]], 0), x[:4], T, X0=y[:2]), lsim(lti(num, den), X[:4], T, interp=False)
impulse((num, den), T=T), step((num, den), T=T)
freqresp((num, den), w), bode(lti(num, den), w)
dlsim((m, column, [[1, q]], [[0]], 0.1), x[:4], x0=y[:2]), dlsim((b, a, 1), x[:4], np.arange(4.0))
dimpulse((b, a, 1), n=4), dstep((b, a, 1), n=4), dfreqresp((b, a, 1), w), dbode((b, a, 1), w)
residue(num, den), residuez(num, den)
invres(num, [p, q], []), invresz(num, [p, q], [])
chirp(w, p, 2, q), chirp(w, p, 2, q, "logarithmic", phi=q), gausspulse(w, p, q)
sawtooth(w * q, p), sweep_poly(w, den)
find_peaks(x, height=0, distance=2, prominence=0.1, width=0.1)[1]
peak_prominences(x, argrelmax(x)[0])[0], peak_widths(x, argrelextrema(x, np.greater)[0], p)
x[argrelmin(x)]
upfirdn(b, image, 3, 2, 0, cval=p), upfirdn(y[:7], x[:3], 2, 3, mode="antisymmetric")
[upfirdn(y[:7], x[:5], 2, 1, mode=mode) for mode in PADDINGS]
sepfir2d(image, b, den), order_filter(image, np.eye(3), 2), medfilt(x, 5), medfilt2d(image, (3, 1))
windows.gaussian(6, q), windows.kaiser(6, q), windows.general_gaussian(6, q, 2 * q)
windows.exponential(6, tau=q), windows.general_hamming(6, p), windows.general_cosine(6, w)
windows.tukey(9, p), windows.kaiser_bessel_derived(6, q)
""".strip().splitlines()

FFTPACK_CALLS = """
fft(x, 9), ifft(image, axis=0), fft2(image, (4, 7)), ifft2(image)
fftn(image, axes=[0]), ifftn(image, shape=(3, 3)), fftshift(x)
rfft(x), rfft(image, axis=0), irfft(x, 7), irfft(image, 8, 0)
dct(x, 1), idct(x), dst(x, 3, 7), idst(x, 3, norm="ortho")
dctn(image), idctn(image, 3), dstn(image, 4), idstn(image, 1, (3, 4))
diff(x, 2, period=3.0), diff(x + 1j * y, -1), shift(x, 0.3)
hilbert(x), ihilbert(x), tilbert(x, 0.4), itilbert(x[:7], 0.4)
[f(x, 0.3, 0.5) for f in (cs_diff, sc_diff, ss_diff, cc_diff)]
""".strip().splitlines()


@pytest.mark.parametrize("call", CALLS)
def test_call(call):
    TABLE.check(call)


@pytest.mark.parametrize("call", FFTPACK_CALLS)
def test_fftpack_call(call):
    Table(["fftpack"], VALUES, {}).check(call)


def test_every_borrowed_function_has_a_call():
    ours = {name for name, value in vars(signal).items() if value in list(BORROWED.values())}
    assert "welch" in ours
    TABLE.assert_covers(CALLS, ours)


def test_a_system_made_of_plain_arrays_is_scipys():
    system = pickle.loads(pickle.dumps(signal.lti(NUM, DEN)))
    assert isinstance(system, scipy.signal.TransferFunction)
    assert isinstance(scipy.signal.lti(NUM, DEN), signal.lti)
    assert repr(system) == repr(scipy.signal.lti(NUM, DEN))
    assert type(system.step(T=T)[1]) is np.ndarray


def test_scipy_itself_is_left_as_it_was():
    tape.grad(lambda x: signal.welch(x, nperseg=8)[1].sum())(X)
    with pytest.raises(tape.GradientLostError, match=r"scipy\.signal\.welch"):
        tape.grad(lambda x: scipy.signal.welch(x, nperseg=8)[1].sum())(X)


def test_bad_arguments_raise_scipys_error():
    with pytest.raises(ValueError, match="padlen"):
        tape.grad(lambda x: signal.filtfilt(B, A, x).sum())(X[:4])


def test_a_designed_filter_compiles_and_batches():
    def loss(p):
        return signal.welch(signal.lfilter(*signal.butter(2, p), X), nperseg=8)[1].sum()

    def power(x):
        return signal.welch(signal.filtfilt(B, A, x), nperseg=8)[1]

    compiled = tape.function(tape.grad(loss))
    for p in np.array([0.3, 0.4]):
        np.testing.assert_allclose(compiled(p), (loss(p + 1e-6) - loss(p - 1e-6)) / 2e-6, 1e-6)
    np.testing.assert_allclose(tape.vmap(power)(np.stack([X, Y])), [power(X), power(Y)])
