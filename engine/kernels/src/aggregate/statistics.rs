//! Variance, correlation and regression. Floats are summed as differences from the running mean, which loses
//! no digits to a large mean; the variance of NUMBERs is exact.

use arrow::datatypes::i256;
use moulin_types::decimal::{self, pow10};
use moulin_types::{Result, SqlType};

use crate::call::Takes::Float;
use crate::call::integer;
use crate::fold::{Saved, Scratch, State, put_floats};
use crate::out::Out;
use crate::row::Row;
use crate::{Call, Fold, Function, aggregate};

pub const FUNCTIONS: &[Function] = &[
    aggregate("CORR(y, x): Pearson's correlation coefficient.", |call| {
        pairs(call, |s| ratio(s.xy, (s.xx * s.yy).sqrt()))
    }),
    aggregate("COVAR_POP(y, x): The population covariance.", |call| pairs(call, |s| ratio(s.xy, s.count))),
    aggregate("COVAR_SAMP(y, x): The sample covariance.", |call| pairs(call, |s| ratio(s.xy, s.count - 1.0))),
    aggregate("KURTOSIS(number): The sample excess kurtosis, of four values or more.", |call| {
        let is_exact = matches!(call.sql_type(0), SqlType::Number { .. });
        moments(
            call,
            if is_exact { SqlType::Number { precision: 38, scale: 12 } } else { SqlType::Float },
            kurtosis,
        )
    }),
    aggregate("REGR_AVGX(y, x): The mean of `x`, in the rows that have both.", |call| {
        pairs(call, |s| Some(s.x))
    }),
    aggregate("REGR_AVGY(y, x): The mean of `y`, in the rows that have both.", |call| {
        pairs(call, |s| Some(s.y))
    }),
    aggregate("REGR_COUNT(y, x): The number of rows that have both.", |call| pairs(call, |s| Some(s.count))),
    aggregate("REGR_INTERCEPT(y, x): The intercept of the least-squares line.", |call| {
        pairs(call, |s| Some(s.y - s.x * ratio(s.xy, s.xx)?))
    }),
    aggregate("REGR_R2(y, x): The coefficient of determination.", |call| {
        pairs(call, |s| (s.xx != 0.0).then(|| ratio(s.xy * s.xy, s.xx * s.yy).unwrap_or(1.0)))
    }),
    aggregate("REGR_SLOPE(y, x): The slope of the least-squares line.", |call| {
        pairs(call, |s| ratio(s.xy, s.xx))
    }),
    aggregate("REGR_SXX(y, x): The sum of squares of `x` about its mean.", |call| {
        pairs(call, |s| Some(s.xx))
    }),
    aggregate("REGR_SXY(y, x): The sum of products about the means.", |call| pairs(call, |s| Some(s.xy))),
    aggregate("REGR_SYY(y, x): The sum of squares of `y` about its mean.", |call| {
        pairs(call, |s| Some(s.yy))
    }),
    aggregate("SKEW(number): The sample skewness, of three values or more.", |call| {
        moments(call, SqlType::Float, skew)
    }),
    aggregate("STDDEV STDDEV_SAMP(number): The sample standard deviation.", |call| {
        moments(call, SqlType::Float, |m| Some(sample_variance(m)?.sqrt()))
    }),
    aggregate("STDDEV_POP(number): The population standard deviation.", |call| {
        moments(call, SqlType::Float, |m| Some((m.second / m.count).sqrt()))
    }),
    aggregate("VAR_POP VARIANCE_POP(number): The population variance.", |call| {
        variance(call, 0, |m| Some(m.second / m.count))
    }),
    aggregate("VAR_SAMP VARIANCE VARIANCE_SAMP(number): The sample variance.", |call| {
        variance(call, 1, sample_variance)
    }),
];

fn ratio(dividend: f64, divisor: f64) -> Option<f64> {
    (divisor != 0.0).then(|| dividend / divisor)
}

/// Half away from zero, by a positive divisor.
pub fn divide_rounded(dividend: i256, divisor: i256) -> Option<i128> {
    let half = divisor.checked_div(i256::from_i128(2))?;
    dividend.checked_add(half * dividend.signum())?.checked_div(divisor)?.to_i128()
}

fn put(out: &mut Out, result: Option<f64>) -> Result<()> {
    match (result, out.sql_type()) {
        (None, _) => Ok(()),
        (Some(float), SqlType::Number { scale, .. }) => out.checked(decimal::from_float(float, scale)),
        (Some(float), _) => out.float(float),
    }
}

/// The sums of the powers of the differences from the mean.
#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    mean: f64,
    second: f64,
    third: f64,
    fourth: f64,
}

fn sample_variance(moments: Moments) -> Option<f64> {
    ratio(moments.second, moments.count - 1.0)
}

fn skew(moments: Moments) -> Option<f64> {
    let n = moments.count;
    ratio(n * moments.third, (n - 1.0) * (n - 2.0) * sample_variance(moments)?.powf(1.5))
}

fn kurtosis(moments: Moments) -> Option<f64> {
    let n = moments.count;
    let peak = ratio(n * (n + 1.0) * moments.fourth, (n - 1.0) * sample_variance(moments)?.powi(2))?;
    ratio(peak - 3.0 * (n - 1.0).powi(2), (n - 2.0) * (n - 3.0))
}

#[derive(Clone)]
struct OfMoments(Moments, fn(Moments) -> Option<f64>);

fn moments(call: &mut Call, result: SqlType, finish: fn(Moments) -> Option<f64>) -> Result<Fold> {
    call.takes(&[Float])?;
    call.fold(result, OfMoments(Moments::default(), finish))
}

impl Moments {
    /// Pébay's formulas for the moments of a union.
    fn include(&mut self, b: Self) {
        let a = *self;
        if a.count == 0.0 || b.count == 0.0 {
            *self = if a.count == 0.0 { b } else { a };
            return;
        }
        let (count, delta) = (a.count + b.count, b.mean - a.mean);
        let step = delta / count;
        let cross = delta * step * a.count * b.count;
        *self = Self {
            count,
            mean: a.mean + step * b.count,
            second: a.second + b.second + cross,
            third: a.third
                + b.third
                + cross * step * (a.count - b.count)
                + 3.0 * step * (a.count * b.second - b.count * a.second),
            fourth: a.fourth
                + b.fourth
                + cross * step * step * (a.count * a.count - a.count * b.count + b.count * b.count)
                + 6.0 * step * step * (a.count * a.count * b.second + b.count * b.count * a.second)
                + 4.0 * step * (a.count * b.third - b.count * a.third),
        };
    }
}

impl State for OfMoments {
    fn add(&mut self, row: Row, _: &mut Scratch) -> Result<()> {
        if !row.has_null() {
            self.0.include(Moments { count: 1.0, mean: row.float(0), ..Moments::default() });
        }
        Ok(())
    }

    fn save(&self, saved: &mut Vec<u8>) {
        put_floats(saved, &[self.0.count, self.0.mean, self.0.second, self.0.third, self.0.fourth]);
    }

    fn merge(&mut self, mut saved: Saved) -> Result<()> {
        let [count, mean, second, third, fourth] = [(); 5].map(|()| saved.float());
        self.0.include(Moments { count, mean, second, third, fourth });
        Ok(())
    }

    fn finish(&mut self, out: &mut Out) -> Result<()> {
        put(out, (self.0.count > 0.0).then_some(self.0).and_then(self.1))
    }
}

/// The means of two values, and the sums of the products of their differences from those.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

#[derive(Clone)]
struct OfSums(Sums, fn(Sums) -> Option<f64>);

fn pairs(call: &mut Call, finish: fn(Sums) -> Option<f64>) -> Result<Fold> {
    call.takes(&[Float])?;
    call.fold(
        if call.name == "REGR_COUNT" { integer(18) } else { SqlType::Float },
        OfSums(Sums::default(), finish),
    )
}

impl Sums {
    fn include(&mut self, other: Self) {
        if other.count > 0.0 {
            let (dx, dy, share) =
                (other.x - self.x, other.y - self.y, other.count / (self.count + other.count));
            let weight = self.count * share;
            *self = Self {
                count: self.count + other.count,
                x: self.x + dx * share,
                y: self.y + dy * share,
                xx: self.xx + other.xx + weight * dx * dx,
                yy: self.yy + other.yy + weight * dy * dy,
                xy: self.xy + other.xy + weight * dx * dy,
            };
        }
    }
}

impl State for OfSums {
    fn add(&mut self, row: Row, _: &mut Scratch) -> Result<()> {
        if !row.has_null() {
            self.0.include(Sums { count: 1.0, y: row.float(0), x: row.float(1), ..Sums::default() });
        }
        Ok(())
    }

    fn save(&self, saved: &mut Vec<u8>) {
        put_floats(saved, &[self.0.count, self.0.x, self.0.y, self.0.xx, self.0.yy, self.0.xy]);
    }

    fn merge(&mut self, mut saved: Saved) -> Result<()> {
        let [count, x, y, xx, yy, xy] = [(); 6].map(|()| saved.float());
        self.0.include(Sums { count, x, y, xx, yy, xy });
        Ok(())
    }

    fn finish(&mut self, out: &mut Out) -> Result<()> {
        let is_count = out.sql_type() != SqlType::Float;
        put(out, (self.0.count > 0.0 || is_count).then_some(self.0).and_then(self.1))
    }
}

#[derive(Clone)]
struct ExactVariance {
    scale: u8,
    /// 1 for a sample, and 0 for a population.
    correction: i128,
    /// The count, the sum and the sum of squares; `None` once they pass 256 bits.
    sums: Option<[i256; 3]>,
}

/// The scale is that of a square divided by a count.
fn variance(call: &mut Call, correction: i128, of_floats: fn(Moments) -> Option<f64>) -> Result<Fold> {
    let SqlType::Number { scale, .. } = call.sql_type(0) else {
        return moments(call, SqlType::Float, of_floats);
    };
    let result = SqlType::Number { precision: 38, scale: scale.max((2 * scale + 6).min(12)) };
    call.fold(result, ExactVariance { scale, correction, sums: Some([i256::ZERO; 3]) })
}

impl ExactVariance {
    fn include(&mut self, more: Option<[i256; 3]>) -> Result<()> {
        self.sums =
            self.sums.zip(more).and_then(|(a, b)| Some([a[0] + b[0], a[1] + b[1], a[2].checked_add(b[2])?]));
        Ok(())
    }

    fn unscaled(&self, scale: u8) -> Option<i128> {
        let ([count, sum, squares], power) = (self.sums?, |digits| i256::from_i128(pow10(digits)));
        let spread = count.checked_mul(squares)?.checked_sub(sum.checked_mul(sum)?)?;
        let divisor = count * (count - i256::from_i128(self.correction));
        divide_rounded(
            spread.checked_mul(power(scale - self.scale))?,
            divisor.checked_mul(power(self.scale))?,
        )
    }
}

impl State for ExactVariance {
    fn add(&mut self, row: Row, _: &mut Scratch) -> Result<()> {
        if row.has_null() {
            return Ok(());
        }
        let value = i256::from_i128(row.number(0));
        self.include(Some([i256::ONE, value, value.wrapping_mul(value)]))
    }

    fn save(&self, saved: &mut Vec<u8>) {
        saved.extend(self.sums.into_iter().flatten().flat_map(i256::to_le_bytes));
    }

    fn merge(&mut self, mut saved: Saved) -> Result<()> {
        self.include((!saved.is_done()).then(|| [(); 3].map(|()| i256::from_le_bytes(saved.take()))))
    }

    fn finish(&mut self, out: &mut Out) -> Result<()> {
        if self.sums.is_some_and(|[count, ..]| count <= i256::from_i128(self.correction)) {
            return Ok(());
        }
        out.checked(self.unscaled(out.sql_type().number_scale()))
    }
}
