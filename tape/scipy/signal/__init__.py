"""`scipy.signal`: differentiable filters, their design, resampling, spectra and linear systems."""

from tape._extras import require as _require
from tape.interop.mirror import mirror as _mirror

_theirs = _require("scipy.signal", "scipy")
__getattr__ = _mirror(_theirs, globals())

from tape.scipy import _borrowing, _filters, _peaks  # noqa: E402, F401 (they register)

globals().update(
    _borrowing.borrow(
        _theirs,
        """
        filtfilt sosfiltfilt lfilter_zi sosfilt_zi lfiltic deconvolve detrend wiener hilbert
        hilbert2 envelope savgol_filter savgol_coeffs vectorstrength gauss_spline
        cspline1d qspline1d cspline1d_eval qspline1d_eval

        resample resample_poly decimate

        butter cheby1 cheby2 ellip bessel iirfilter iirnotch iirpeak iircomb gammatone cheb1ap
        cheb2ap firwin firwin2 firls minimum_phase kaiser_beta kaiser_atten get_window
        iirdesign buttord cheb1ord cheb2ord ellipord kaiserord
        bilinear bilinear_zpk lp2lp lp2hp lp2bp lp2bs lp2lp_zpk lp2hp_zpk lp2bp_zpk lp2bs_zpk
        normalize tf2zpk zpk2tf tf2sos sos2tf zpk2sos sos2zpk
        freqs freqs_zpk freqz freqz_zpk freqz_sos sosfreqz group_delay

        periodogram welch csd coherence spectrogram stft istft lombscargle ShortTimeFFT
        czt zoom_fft CZT ZoomFFT

        lti dlti TransferFunction ZerosPolesGain StateSpace tf2ss ss2tf zpk2ss ss2zpk abcd_normalize
        cont2discrete lsim impulse step freqresp bode dlsim dimpulse dstep dfreqresp dbode
        residue residuez invres invresz place_poles

        chirp gausspulse sawtooth square sweep_poly

        find_peaks peak_prominences peak_widths argrelextrema argrelmax argrelmin
        """,
    )
)
